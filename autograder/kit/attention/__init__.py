"""What the attention lessons give: the parts of the kernel that no exercise asks for."""

from autograder.compiler.quick_parser import speed_up_parser

speed_up_parser()
