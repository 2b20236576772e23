"""From a PrimFunc to a cubin and to the simulator's program. Every TVM quirk lives here."""
