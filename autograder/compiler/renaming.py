"""TVM copies variables' names into C++, where a keyword, macro, type or function may own them."""

import json
import re
from typing import Any

import tvm
from tvm_ffi.serialization import from_json_graph_str


def with_safe_names(module: Any) -> Any:
    """The same code, with every variable under a name that C++ and CUDA leave alone."""
    graph = json.loads(tvm.ir.save_json(module))
    nodes = graph["nodes"]
    for variable in [node["data"] for node in nodes if node["type"] == "ir.Var"]:
        name = nodes[variable["name"]]
        variable["name"] = len(nodes)  # equal strings share a node, so this one gets its own
        nodes.append(name | {"data": "v_" + re.sub(r"\W", "_", name["data"], flags=re.ASCII)})
    return from_json_graph_str(json.dumps(graph))
