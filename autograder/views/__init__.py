"""HTML reports and widgets."""
