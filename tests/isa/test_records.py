"""Every instruction is defined once, and both executors go by that definition."""

import ast
import pickle
from pathlib import Path

import pytest
from tvm.backend.cuda.ptx.table import TABLE

import autograder
from autograder.compiler.program import Instruction
from autograder.compiler.ptx_arithmetic import RULES
from autograder.isa import control
from autograder.isa.record import RECORDS, Completion, Proxy, Space, define, record_named
from autograder.simulator.instructions import registry
from autograder.timing import events

PACKAGE = Path(autograder.__file__).parent


def test_every_instruction_has_a_handler_and_a_cost():
    defined = set(RECORDS.values())
    assert set(events.COSTS) == defined
    assert set(registry.HANDLERS) == defined - set(control.WORK)
    assert not RECORDS.keys() & RULES.keys()


def test_every_operand_has_a_role():
    for name in RECORDS.keys() & TABLE.keys():
        record = RECORDS[name]
        inputs = {record.renamed.get(o.name, o.name) for o in TABLE[name].operands if o.rw != "w"}
        assert inputs <= record.roles.keys(), name


def test_an_instruction_cannot_leave_its_effects_out():
    cited = {"family": "new", "section": "1", "completion": Completion.AT_ISSUE}
    with pytest.raises(TypeError, match="reads"):
        define("new", **cited)
    with pytest.raises(ValueError, match="proxy"):
        define("new", reads=Space.GLOBAL, writes=Space.NONE, proxy=Proxy.NONE, **cited)


def test_an_unknown_instruction_is_refused_and_never_free():
    op = Instruction(record_named("mbarrier_arrive_of_the_future"), {}, {}, [], {}, None)
    assert events.handler_for(op) is registry.handler_for(op) is registry.refuse


def test_a_record_survives_the_trip_from_the_lowering_child():
    for record in (RECORDS["ld"], record_named("unknown")):
        assert pickle.loads(pickle.dumps(record)) is record


def names_read(source):
    """Lines that take the name of an instruction's record."""
    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute)
        and node.attr == "name"
        and ast.unparse(node.value).rpartition(".")[2] == "record"
    ]


def test_only_the_record_reads_its_name():
    assert names_read("if op.record.name.startswith('st'): pass") == [1]
    assert not hasattr(Instruction, "name")
    for package in ("compiler", "simulator", "timing"):
        for path in (PACKAGE / package).rglob("*.py"):
            assert not names_read(path.read_text()), path
