"""Label few points and still train well: propose regions, merge the edited files, or simulate that loop."""

import argparse
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from voxloom.cli.flags import MODEL_HELP, add_overwrite_flag, given
from voxloom.cli.scan_flags import add_scan_flags, open_segmenter
from voxloom.cli.training import add_training_flags, run_training
from voxloom.errors import InputError
from voxloom.launch import launched_ranks

if TYPE_CHECKING:
    from voxloom.engine.summary import Outcome
    from voxloom.presets import Recipe

_STRATEGIES = (
    "redal, random, confidence, margin, entropy, mc-dropout, segment-entropy, core-set or diversity; "
    "-scans or -regions after a name sets the unit"
)


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, add_flags, summary in [
        ("propose", _propose_flags, "pick regions of unlabelled scans, and write them as files to edit"),
        ("merge", _merge_flags, "take the edited files into a dataset that `voxloom train` reads"),
        ("simulate", _simulate_flags, "try strategies on a labelled dataset; the same command resumes"),
    ]:
        action = actions.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        add_flags(action)
        action.add_argument("--json", action="store_true", help="print one JSON object")


def _propose_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pool", type=Path, metavar="POOL", help="a folder of scans, or one scan")
    parser.add_argument("--out", type=Path, required=True, metavar="ROUND", help="a new folder for this round")
    parser.add_argument("--model", help=f"{MODEL_HELP}; it picks and guesses (default: geometric diversity)")
    parser.add_argument("--budget", metavar="FRACTION", help="this round's share of the pool's points (default: 0.01)")
    parser.add_argument("--strategy", metavar="NAME", help=_STRATEGIES)
    parser.add_argument(
        "--classes", nargs="+", default=[], metavar="NAME", help="as in `ground tree 7=pole`, or a file"
    )
    parser.add_argument("--format", metavar="ply|las|laz", help="of the files to edit (default: as the scans suggest)")
    parser.add_argument("--after", type=Path, nargs="+", default=[], metavar="PATH", help="earlier rounds or datasets")
    parser.add_argument("--afresh", action="store_true", help="do not look for earlier rounds of this pool")
    add_overwrite_flag(parser, "if ROUND holds a round, rename that one to make way")
    add_scan_flags(parser)
    parser.epilog = "Any setting is a flag, such as --seed N, --regions.seed-spacing METRES or --selection.decay 0.9."
    parser.set_defaults(flags=[])


def _merge_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("round", type=Path, metavar="ROUND", help="the folder that `label propose` wrote")
    parser.add_argument("--into", type=Path, required=True, metavar="DATASET", help="made if it does not exist")
    parser.add_argument("--pool", type=Path, metavar="POOL", help="where the scans are, if they have moved")
    parser.add_argument(
        "--replace", "--overwrite", action="store_true", help="correct labels and class names merged before"
    )
    parser.add_argument("--label-field", nargs="+", default=[], metavar="NAME", help="the fields that hold labels")
    parser.add_argument("--context", action="store_true", help="also take labels on the context around each region")


def _simulate_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="PRESET", help="a segmentation preset such as minkunet-small, or FILE.yaml")
    parser.add_argument("--data", metavar="PATH", help="a labelled dataset, or `simulated`")
    parser.add_argument("--budget", metavar="FRACTION", help="the final labelled share (default: 0.05)")
    parser.add_argument("--strategy", metavar="NAME[,...]", help=f"{_STRATEGIES}; `supervised` has every label")
    parser.add_argument("--seed", metavar="N[,...]", help="with several seeds or strategies, RUN compares them")
    add_training_flags(parser)
    parser.epilog = (
        "Any setting is a flag, such as --rounds N, --steps N (in the average round), --supervised MODEL, --devices N."
    )


def run(arguments: argparse.Namespace) -> int:
    return {"propose": _propose, "merge": _merge, "simulate": _simulate}[arguments.action](arguments)


def _propose(arguments: argparse.Namespace) -> int:
    from voxloom.cli.output import print_result
    from voxloom.config import parse_flags, update
    from voxloom.label.exchange.classes import parse_classes
    from voxloom.label.exchange.propose import ProposeSettings, propose

    changes = given(arguments, "budget", "strategy", "format") | parse_flags(arguments.flags)
    settings, classes = update(ProposeSettings(), changes), parse_classes(arguments.classes)
    model = open_segmenter(arguments)
    earlier = {"after": arguments.after, "afresh": arguments.afresh, "overwrite": arguments.overwrite}
    print_result(
        propose(arguments.pool, arguments.out, settings, model=model, classes=classes, **earlier), arguments.json
    )
    return 0


def _merge(arguments: argparse.Namespace) -> int:
    from voxloom.cli.output import print_result
    from voxloom.label.exchange.merge import merge

    options = {"pool": arguments.pool, "overrule": arguments.replace, "context": arguments.context}
    print_result(merge(arguments.round, arguments.into, fields=arguments.label_field, **options), arguments.json)
    return 0


def _simulate(arguments: argparse.Namespace) -> int:
    from voxloom.cli.output import print_result
    from voxloom.config import parse_flags
    from voxloom.label.simulate import EVERY_LABEL

    base = _recipe(arguments.recipe).changed(given(arguments, "data", "budget") | parse_flags(arguments.flags))
    arguments.flags = []
    runs: dict[str, Recipe] = {}
    for seed in (arguments.seed or str(base.settings.seed)).strip(", ").split(","):
        for strategy in (arguments.strategy or "").strip(", ").split(","):
            everything = strategy.strip().lower() == "supervised"
            changes = EVERY_LABEL if everything else {"strategy": strategy} if strategy else {}
            recipe: Any = base.changed({**changes, "seed": seed})
            runs[f"{'supervised' if everything else recipe.settings.strategy}-seed{recipe.settings.seed}"] = recipe
    if len(runs) > 1 and not (arguments.show_settings or arguments.dry_run):
        return _compare(runs, arguments)
    first = next(iter(runs.values()))
    return run_training(
        first, arguments, lambda outcome: print_result(_result(outcome, arguments.json), arguments.json)
    )


def _recipe(source: str) -> "Recipe":
    from voxloom.label.simulate import SimulateTask, for_simulation
    from voxloom.presets import Recipe, find_recipe
    from voxloom.segment.training.task import SegmentTask

    recipe: Any = find_recipe(source)
    if issubclass(recipe.task, SimulateTask):
        return recipe
    if recipe.task is not SegmentTask:
        raise InputError(f"'{source}' does not train a segmenter. Use a preset such as minkunet-small or spvcnn.")
    origin = {"task": "label-simulate"}
    return Recipe(SimulateTask, for_simulation(recipe.settings, recipe.defaults), SimulateTask.defaults, origin)


def _result(outcome: "Outcome", full: bool) -> dict[str, Any]:
    from voxloom.label.results import labelled_share, rounds_of

    result = {"run": outcome.folder, "finished": outcome.finished, "steps": outcome.step}
    result |= {"labelled_share": labelled_share(outcome.state), "metrics": outcome.metrics}
    return result | ({"rounds": rounds_of(outcome.state)} if full else {})


def _compare(runs: "dict[str, Recipe]", arguments: argparse.Namespace) -> int:
    """Train one run after another, each in a folder of its own, and draw them together."""
    from voxloom.cli.output import print_result
    from voxloom.io.outputs import Outputs
    from voxloom.label.results import summary
    from voxloom.report.page import write_page

    _check_comparable(runs, arguments)
    page_output = Outputs("label simulate", [arguments.out / "report.html"], overwrite=arguments.overwrite)
    page_output.check()
    outcomes: list[Outcome] = []
    started, code = time.monotonic(), 0
    for name, recipe in runs.items():
        print(f"Run {len(outcomes) + 1} of {len(runs)}: {name}.", file=sys.stderr)
        left = None if arguments.exit_after is None else max(0.0, arguments.exit_after - (time.monotonic() - started))
        one = argparse.Namespace(**{**vars(arguments), "out": arguments.out / name, "exit_after": left})
        if code := run_training(recipe, one, outcomes.append):
            break
    results = {name: _result(outcome, arguments.json) for name, outcome in zip(runs, outcomes, strict=False)}
    page = {} if code else {"report": arguments.out / "report.html"}
    if page:
        with page_output:
            write_page(page["report"], "Labelling strategies compared", summary([each.state for each in outcomes]))
    if arguments.json:
        by_run = {
            key: {name: each[key] for name, each in results.items()} for key in ("labelled_share", "metrics", "rounds")
        }
        print_result({"finished": not code, **by_run, **page}, True)
    else:
        rows = {
            name: {"labelled_share": r["labelled_share"], "miou": r["metrics"].get("miou")}
            for name, r in results.items()
        }
        print_result({**rows, **page}, False)
    return code


def _check_comparable(runs: "dict[str, Recipe]", arguments: argparse.Namespace) -> None:

    from voxloom.label.acquisition.strategies import check_dropout, parse_strategy

    if arguments.out is None or arguments.resume or (arguments.out / "config.yaml").exists():
        raise InputError("Several strategies or seeds need a folder of their own as --out, and take no --resume.")
    for name, recipe in runs.items():
        settings: Any = recipe.settings
        check_dropout(parse_strategy(settings.strategy), settings.model.dropout)
        if max(launched_ranks(), settings.local_ranks * settings.nodes) > 1:
            raise InputError(
                f"On several ranks, run each strategy and seed by itself, as with --out {arguments.out / name}. "
                "This command, on one rank, then draws the finished runs together."
            )
