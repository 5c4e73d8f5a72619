"""The stages that pass or fail."""

import json
import re
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from kit import BIN, NO_TIME, Command, Kit, Outcome, read_all

TESTS = BIN / "tessera_tests"
NOT_RUN = "not run, for lack of time"
# Tests of a limit go by the GPU's free memory, so they need it to themselves.
NEEDS_WHOLE_GPU = re.compile("Share|KeepsToItsPlan|TiersTest|TheLastRow|Refuses|Neighbour")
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
    return [name for name in names if kit.wants(name)]


def _run_all(kit: Kit, commands: dict[str, Command], jobs: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    with ThreadPoolExecutor(jobs) as pool:
        outcomes = pool.map(lambda command: kit.run(command, 150), commands.values())
        for name, outcome in zip(commands, outcomes):
            if outcome.problem == NO_TIME:
                counts[NOT_RUN] += 1
            elif not kit.check(name, outcome):
                counts["failed"] += 1
            elif skip := re.search(r": Skipped\n(.*)", outcome.output):
                counts[f"skipped ({skip[1][:100] or 'it needs data'})"] += 1
            else:
                counts["passed"] += 1
    return counts


def _say_counts(kit: Kit, counts: Counter[str]) -> None:
    for verdict, count in sorted(counts.items()):
        kit.say(f"- {count} {verdict}")
    if counts[NOT_RUN]:
        kit.failures.append(f"{counts[NOT_RUN]} {NOT_RUN}")


def run_smoke_test(kit: Kit) -> None:
    outcome = kit.run([BIN / "tessera", "check-device", "--json"], 90)
    (kit.out / "check-device.json").write_text(outcome.output)
    try:
        result = json.loads(outcome.output)
    except ValueError:
        kit.check("check-device", replace(outcome, problem=outcome.problem or "it printed no JSON"))
        return
    wrong = [check["name"] for check in result["checks"] if not check["ok"]]
    kit.say(
        f"{len(result['checks']) - len(wrong)} of {len(result['checks'])} checks passed; see check-device.json."
    )
    if wrong or not result["ok"]:
        outcome.problem = (
            f"distrust the figures below, since it finds fault with {', '.join(wrong) or 'the GPU'}"
        )
    kit.check("check-device", outcome)


def run_tests(kit: Kit) -> None:
    commands: dict[str, Command] = {name: [TESTS, f"--gtest_filter={name}"] for name in _list_tests(kit)}
    alone = {name: commands.pop(name) for name in list(commands) if NEEDS_WHOLE_GPU.search(name)}
    _say_counts(kit, _run_all(kit, commands, kit.arguments.jobs) + _run_all(kit, alone, 1))


def run_sanitizer(kit: Kit) -> None:
    def under(tool: str, command: Command) -> Command:
        # The code expects some calls to fail, and checks all. A mangled name holds the kernel's namespace.
        flags = ["--report-api-errors", "no", "--error-exitcode", "99", "--print-limit", "20"]
        # initcheck must see what cuBLAS and CUB write, or it takes that for never written.
        ours = ["--kernel-name", "kns=tessera"] if tool != "initcheck" else []
        return ["compute-sanitizer", "--tool", tool, *flags, *ours, *command]

    commands = {}
    for job in filter(kit.wants, ("criteo", "multihot")):
        flags = ["--hash-buckets", "10000", "--train-batch-size", "512", "--train-steps", "6"]
        commands[f"memcheck of {job}"] = under("memcheck", kit.job("train", job, job, 4000, *flags))
    for name in _list_tests(kit):
        tools = ["memcheck"] if name.startswith("ModelTest.") else []
        if REACHES_EVERY_KERNEL.search(name):
            tools += ["racecheck", "initcheck", "synccheck"]
        for tool in tools:
            commands[f"{tool} of {name}"] = under(tool, [TESTS, f"--gtest_filter={name}"])
    _say_counts(kit, _run_all(kit, commands, kit.arguments.jobs))


def _run_watched(kit: Kit, command: Command) -> tuple[Outcome, int | None]:
    """Also returns by how many MiB the GPU's memory in use rose, if its driver tells."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    asking = "asking nvidia-smi"
    if asking in kit.failures or not kit.check(
        asking, idle := kit.run(query, min(10, kit.seconds_left() / 10))
    ):
        return kit.run(command, 40), None
    with tempfile.TemporaryFile() as samples:
        with kit.start([*query, "--loop-ms=20"], samples, samples):
            outcome = kit.run(command, 40)
        used = [int(line) for line in read_all(samples).split("\n")[:-1] if line.strip().isdigit()]
    return outcome, max(used) - int(idle.output) if used and idle.output.strip().isdigit() else None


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
        if not kit.wants(name):
            continue
        plan = kit.run(kit.job("plan", name, data, rows, "--device-memory", limit), 20)
        run, held = _run_watched(kit, kit.job("train", name, data, rows, "--device-memory", limit))
        if not (kit.check(f"planning {name}", plan) and kit.check(f"training {name}", run)):
            continue
        foreseen, memory = (json.loads(outcome.output)["memory"]["device"] for outcome in (plan, run))
        sizes = (memory["limit"], foreseen["planned"], memory["planned"], memory["peak"])
        kit.say_row(
            name, *(f"{size / 2**20:,.0f}" for size in sizes), "unknown" if held is None else f"{held:,}"
        )
        if max((held or 0) << 20, memory["peak"]) > memory["planned"]:
            kit.check(f"the memory of {name}", Outcome(json.dumps(memory), "it held more than it planned"))
