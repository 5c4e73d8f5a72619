"""Fails if one of the given sources includes a layer that it may not. Run it from the project's root."""

import re
import sys
from pathlib import Path

TOOLS = ["tools/docs", "tools/generate", "tools/tune", "tools/serve", "tools/cli"]
# The command line runs jobs through the public API.
FOR_THE_COMMAND_LINE = {
    "engine/include",
    "engine/base",
    "engine/spec",
    "proto",
    "engine/io",
    "engine/monitor",
}


def read_layers() -> list[str]:
    """From the bottom."""
    (names,) = re.findall(r"set\(TESSERA_LAYERS([^)]*)\)", Path("engine/CMakeLists.txt").read_text())
    engine = [f"engine/{name}" for name in names.split()]
    engine.insert(engine.index("engine/spec"), "proto")
    return ["kernels", "engine/include", *engine, "engine/api", *TOOLS]


def layer_of(path: str) -> str | None:
    """None for what is not part of the project."""
    top, *rest = path.split("/")
    if top == "tessera":
        return "engine/include"
    if top in ("engine", "tools"):
        return f"{top}/{rest[0]}"
    return top if top in ("kernels", "proto", "tests", "benchmarks", "..") else None


def may_include(layers: list[str], own: str | None, other: str | None) -> bool:
    if other is None:
        return True
    if own in ("engine/include", "tools/examples"):
        return other == "engine/include"
    if own == "tools/cli" and not other.startswith("tools/"):
        return other in FOR_THE_COMMAND_LINE
    return own is not None and own in layers and other in layers and layers.index(other) <= layers.index(own)


def main() -> None:
    layers = read_layers()
    faults = [
        f"{path}: {own} may not include {header}; see docs/architecture.md"
        for path in sys.argv[1:]
        if (own := layer_of(path)) not in (None, "tests", "benchmarks")
        for header in re.findall(r'^#include ["<]([^">]+)', Path(path).read_text(), re.MULTILINE)
        if not may_include(layers, own, layer_of(header))
    ]
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
