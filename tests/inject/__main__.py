"""The fault-injection campaign: PYTHONPATH=tests python3 -m inject COMMAND."""

import argparse
from pathlib import Path

from inject import campaign, figures, prepare
from inject.workers import Workers


def run(args):
    subject = campaign.Sdc(args.seconds) if args.bench == "sdc" else campaign.Pipes()
    workers = Workers(args.program.resolve(), args.lanes + args.spares)
    sites, journal = prepare.read_sites(args.twins), campaign.Journal(args.journal)
    campaign.Campaign(subject, workers, args.twins, sites, journal, args.lanes, args.limit).run(
        args.kinds, args.seed, args.count, args.data_only
    )


def report(args):
    sites, journal = prepare.read_sites(args.twins), campaign.Journal(args.journal)
    print(figures.report(journal, sites, args.data_only), end="")
    if args.beside:
        known = figures.opcodes_executed(campaign.Journal(args.beside[1]), args.beside[0])
        faults = [f for f in figures.faults_of(journal, sites) if figures.loop_of(f) == "Working"]
        beyond = sum(fault.site.opcode not in known for fault in faults)
        print(
            "Of working loops, in opcodes that the other never executes:",
            figures.share(beyond, len(faults)),
        )


def main():
    parser = argparse.ArgumentParser(prog="inject", description=__doc__)
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("prepare", help="compile the twins of a checkout's kernels")
    command.add_argument("checkout", type=Path)
    command.add_argument("twins", type=Path)
    command.set_defaults(act=lambda args: prepare.prepare(args.checkout, args.twins))

    command = commands.add_parser(
        "run",
        help="run or resume a campaign. It may leave the first GPU in need of a reset",
    )
    command.add_argument("program", type=Path, help="assay-inject, built from the same checkout")
    command.add_argument("twins", type=Path)
    command.add_argument("journal", type=Path)
    command.add_argument("--bench", choices=("sdc", "pipes"), default="sdc")
    command.add_argument("--seconds", type=float, default=10, help="of sdc, for each fault")
    command.add_argument("--kinds", nargs="*", choices=campaign.CHANCES, default=campaign.CHANCES)
    command.add_argument("--count", type=int, default=1400)
    command.add_argument("--seed", type=int, default=1)
    command.add_argument("--lanes", type=int, default=1, help="runs at a time")
    command.add_argument("--spares", type=int, default=2, help="processes kept for after a trap")
    command.add_argument("--limit", type=float, default=0.1, help="seconds; a longer launch hangs")
    command.add_argument("--data-only", action="store_true", help="no fault that might trap")
    command.set_defaults(act=run)

    command = commands.add_parser("report", help="print a campaign's figures, and what escaped")
    command.add_argument("twins", type=Path)
    command.add_argument("journal", type=Path)
    command.add_argument("--beside", nargs=2, type=Path, metavar=("TWINS", "JOURNAL"))
    command.add_argument("--data-only", action="store_true")
    command.set_defaults(act=report)

    args = parser.parse_args()
    args.act(args)


main()
