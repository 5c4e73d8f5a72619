"""The stages that pass or fail."""

import json
import re
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from kit import BIN, Command, Kit, Outcome

TESTS = BIN / "tessera_tests"
# CUDA tells only how much memory all processes hold together, so tests of a limit need the GPU to themselves.
NEEDS_WHOLE_GPU = re.compile("Share|KeepsToItsPlan|TiersTest|TheLastRow|Refuses")
# The other tools are slower than memcheck, so they get a few tests that reach every kernel between them.
REACHES_EVERY_KERNEL = re.compile(
    r"^ModelTest\.(RowwiseAdagrad|OneIdFillsAWholeBatch|WeightedBagsInTiers|SumsAnd)"
)


def _list_tests(kit: Kit) -> list[str]:
    listing = kit.run([TESTS, "--gtest_list_tests", "--gtest_filter=*Cuda*"], 30)
    names, suite = [], ""
    for line in listing.output.splitlines() if kit.check("listing the tests", listing) else []:
        if line.startswith("  "):
            names.append(suite + line.split()[0])
        elif line:
            suite = line.split()[0]
    return [name for name in names if re.search(kit.arguments.filter, name)]


def _run_all(kit: Kit, commands: dict[str, Command], jobs: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    with ThreadPoolExecutor(jobs) as pool:
        for name, outcome in zip(commands, pool.map(lambda command: kit.run(command, 75), commands.values())):
            if not kit.check(name, outcome):
                counts["failed"] += 1
            elif skip := re.search(r": Skipped\n(.*)", outcome.output):
                counts[f"skipped ({skip[1][:100] or 'it needs data'})"] += 1
            else:
                counts["passed"] += 1
    return counts


def _say_counts(kit: Kit, counts: Counter[str]) -> None:
    for verdict, count in sorted(counts.items()):
        kit.say(f"- {count} {verdict}")


def run_tests(kit: Kit) -> None:
    commands: dict[str, Command] = {name: [TESTS, f"--gtest_filter={name}"] for name in _list_tests(kit)}
    alone = {name: commands.pop(name) for name in list(commands) if NEEDS_WHOLE_GPU.search(name)}
    _say_counts(kit, _run_all(kit, commands, kit.arguments.jobs) + _run_all(kit, alone, 1))


def run_sanitizer(kit: Kit) -> None:
    def under(tool: str, command: Command) -> Command:
        return [
            "compute-sanitizer",
            "--tool",
            tool,
            "--error-exitcode",
            "99",
            "--print-limit",
            "20",
            *command,
        ]

    commands = {}
    for job in ("criteo", "multihot"):
        flags = ["--hash-buckets", "10000", "--train-batch-size", "512", "--train-steps", "6"]
        commands[f"memcheck of {job}"] = under("memcheck", kit.job("train", job, job, 4000, *flags))
    for name in _list_tests(kit):
        tools = ["memcheck"] if name.startswith("ModelTest.") else []
        for tool in tools + (
            ["racecheck", "initcheck", "synccheck"] if REACHES_EVERY_KERNEL.search(name) else []
        ):
            commands[f"{tool} of {name}"] = under(tool, [TESTS, f"--gtest_filter={name}"])
    _say_counts(kit, _run_all(kit, commands, kit.arguments.jobs))


def _run_watched(kit: Kit, command: Command) -> tuple[Outcome, int]:
    """Also returns by how many MiB the GPU's memory in use rose, as its driver tells."""
    query = [
        "nvidia-smi",
        "--id=0",
        "--query-gpu=memory.used",
        "--format=csv,noheader,nounits",
        "--loop-ms=20",
    ]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as watcher:
        assert watcher.stdout
        idle = int(watcher.stdout.readline())
        outcome = kit.run(command, 40)
        watcher.terminate()
        return outcome, max(map(int, watcher.stdout.read().split()), default=idle) - idle


def check_memory(kit: Kit) -> None:
    """Fails if a job held more of the GPU than it planned."""
    kit.say_header(
        "Job", "Limit, MiB", "Planned without the GPU", "Planned", "Reported peak", "The driver's peak"
    )
    for name, data, rows, limit in (
        ("clicks1400", "clicks1400", 10_000, "1GiB"),
        ("ip20m", "ip20m", 400_000, "1GiB"),
        ("shared-gpu-trainer", "criteo", 300_000, "5010MiB"),
        ("shared-gpu-worker", "criteo", 300_000, "819MiB"),
        ("wide-and-deep", "criteo", 300_000, "16GiB"),
    ):
        plan = kit.run(kit.job("plan", name, data, rows, "--device-memory", limit), 20)
        run, held = _run_watched(kit, kit.job("train", name, data, rows, "--device-memory", limit))
        if not (kit.check(f"planning {name}", plan) and kit.check(f"training {name}", run)):
            continue
        foreseen, memory = (json.loads(outcome.output)["memory"]["device"] for outcome in (plan, run))
        sizes = (memory["limit"], foreseen["planned"], memory["planned"], memory["peak"])
        kit.say_row(name, *(f"{size / 2**20:,.0f}" for size in sizes), f"{held:,}")
        if max(held << 20, memory["peak"]) > memory["planned"]:
            kit.check(f"the memory of {name}", Outcome(json.dumps(memory), "it held more than it planned"))
