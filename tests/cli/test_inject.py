"""The fault-injection campaign: its parser, instrumenter and bookkeeping, which need no GPU."""

import dataclasses
import random
import shutil
import sys
from collections import Counter

import pytest
from conftest import need
from inject import campaign, figures, instrument, prepare, ptx, workers

MODULE = """
.version 8.2
.target sm_90a
.address_size 64
.func (.param .b32 func_retval0) twice(.param .b32 twice_param_0)
{
    .reg .b32 %r<3>;
    ld.param.u32 %r1, [twice_param_0];
    shl.b32 %r2, %r1, 1;
    st.param.b32 [func_retval0+0], %r2;
    ret;
}
.visible .entry looped(.param .u64 looped_param_0)
.maxntid 128, 1, 1
{
    .reg .pred %p<4>; .reg .b16 %rs<2>; .reg .b32 %r<9>; .reg .f32 %f<5>; .reg .b64 %rd<3>;
    ld.param.u64 %rd1, [looped_param_0];  // before the loop; bra $L_loop;
    mov.u32 %r1, 9;
    bra.uni $L_loop;
$L_after:
    st.global.u32 [%rd1], %r1;
    ret;
$L_loop:
    .pragma "nounroll";
    ld.global.v2.u32 {%r2, %r3}, [%rd1+8];
    shfl.sync.bfly.b32 %r4|%p1, %r2, 1, 31, -1;
    @!%p1 cvt.u16.u32 %rs1, %r4;
    bar.warp.sync %r3;
    st.global.u32 [%rd1+4], %rd1;
    st.global.u8 [%rd1+1], %r4;
    st.global.v2.u32 [%rd1+16], {%r2, %r2};
    { .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%r2], 0; @!p bra AGAIN; }
    { .reg .b64 p; AGAIN: mul.wide.u32 p, %r2, 3; }
    mbarrier.arrive.shared::cta.b64 _, [%r2];
    { .param .b32 param0; st.param.b32 [param0+0], %r2; .param .b32 retval0;
      call.uni (retval0), twice, (param0);
      ld.param.b32 %r5, [retval0+0]; }
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16
        {%f1, %f2, %f3, %f4}, %rd1, %rd1, 1, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
    add.s32 %r1, %r1, -1;
    setp.eq.s32 %p2, %r1, 0;
    @%p2 bra $L_after;
    bra.uni $L_loop;
}
.visible .entry straight()
{
    .reg .b32 %r<2>;
    mov.u32 %r1, 1;
    ret;
}
"""


def twin(name):
    module = ptx.read_module(MODULE)
    return instrument.instrument(module, next(k for k in ptx.kernels_of(module) if k.name == name))


def test_the_sites_are_the_results_of_loops_and_of_called_functions():
    assert [(site.opcode.split(".")[0], site.widths) for site in twin("looped")[1]] == [
        ("ld", (32,)),
        ("shl", (32,)),
        ("ld", (32, 32)),
        ("shfl", (32, 1)),
        ("cvt", (16,)),
        ("st", (32,)),
        ("st", (8,)),
        ("st", (32, 32)),
        ("mbarrier", (1,)),
        ("mul", (64,)),
        ("wgmma", (32, 32, 32, 32)),
        ("add", (32,)),
        ("setp", (1,)),
    ]
    assert twin("straight")[1] == []


def test_every_bit_of_every_site_has_an_address_of_its_own():
    sites = twin("looped")[1]
    bits = [(site.stretch, *site.locate(bit)) for site in sites for bit in range(sum(site.widths))]
    assert len(set(bits)) == len(bits) == 507


def test_sites_that_can_reach_an_address_or_a_branch_are_known():
    steering = [site.opcode.split(".")[0] for site in twin("looped")[1] if site.steers]
    assert steering[-2:] == ["add", "setp"] and not {"wgmma", "cvt"} & set(steering)


@pytest.mark.parametrize(
    ("use", "steers"),
    [
        ("shfl.sync.bfly.b32 %r3, %r2, 1, 31, %r1", True),
        ("shfl.sync.bfly.b32 %r3, %r1, 1, 31, -1", False),
        ("redux.sync.add.u32 %r3, %r2, %r1", True),
        ("bar.red.popc.u32 %r3, 1, %r1, %p1", True),
    ],
)
def test_what_says_whom_to_wait_for_is_no_data(use, steers):
    text = ".func f() { .reg .b32 %r<4>; .reg .pred %p<2>; mov.u32 %r1, -1; " + use + "; ret; }"
    function = next(each for each in ptx.read_module(text) if isinstance(each, ptx.Function))
    assert next(each for each in function.body if each.name == "mov").steers == steers


def test_loops_make_operands_and_wait_and_work():
    text = f""".entry k() {{ .reg .b64 %rd<4>; .reg .pred %p<2>;
        MAKE: add.u64 %rd0, %rd0, 1; @%p0 bra MAKE;
        WORK: mov.u64 %rd2, %clock64;
        WAIT: mov.u64 %rd3, %clock64; setp.lt.u64 %p1, %rd3, %rd2; @%p1 bra WAIT;
        {"add.u64 %rd1, %rd1, 1;" * 30} bra WORK; }}"""
    [kernel] = ptx.kernels_of(ptx.read_module(text))
    roles = [each.role for each in kernel.body if each.is_site]
    assert roles == ["Making operands", "Working", "Waiting", "Waiting", *["Working"] * 30]


def test_a_twin_assembles(tmp_path):
    need(shutil.which("ptxas"), "the CUDA toolkit")
    (tmp_path / "looped.ptx").write_text(twin("looped")[0])
    prepare.assemble(tmp_path / "looped.ptx")
    assert b"inject_table" in (tmp_path / "looped.cubin").read_bytes()


def test_loops_are_found_in_any_order_of_branches():
    for seed in range(200):
        rng, size = random.Random(seed), 8
        jumps = [(rng.choice(["", "@%p1 ", None]), rng.randrange(size)) for _ in range(size)]
        text = ".entry k() { .reg .b32 %r<9>; .reg .pred %p<2>;"
        edges = set()
        for at, (guard, to) in enumerate(jumps):
            text += f"L{at}: mov.u32 %r{at}, 0; " + ("" if guard is None else f"{guard}bra L{to};")
            edges |= ({(at, at + 1)} if guard != "" else set()) | (
                {(at, to)} if guard is not None else set()
            )
        for via in range(size):
            edges |= {(a, d) for a, b in edges for c, d in edges if b == via == c}
        [kernel] = ptx.kernels_of(ptx.read_module(text + "ret; }"))
        found = [each.operands[0] for each in kernel.body if each.is_site]
        assert found == [f"%r{at}" for at in range(size) if (at, at) in edges], seed


@pytest.mark.parametrize(
    "body, message",
    [("bra NOWHERE; }", "no label"), (".reg .v2 .b32 v; }", "scalar"), ("ret;", "no end")],
)
def test_what_it_cannot_read_is_refused(body, message):
    with pytest.raises(ValueError, match=message):
        ptx.read_module(".entry k() { " + body)


def test_the_draw_is_even_over_instructions_and_reaches_every_bit():
    sites = {"looped": twin("looped")[1]}
    faults = campaign.draw(sites, 4, 1, 26000)
    assert all(1800 < n < 2200 for n in Counter(fault.site for fault in faults).values())
    assert len({(fault.site, fault.bit) for fault in faults}) == 507
    assert campaign.draw(sites, 4, 1, 100) == faults[:100]


class Card:
    """Stands for the workers. What a fault does is the name of its stretch."""

    FATES = ("named", "late", "too late", "caught", "partner", "masked", "idle", "trap", "hang")
    device = {"sms": 64, "status": 0}

    def __init__(self, most_runs=None, false_alarm=False):
        self.runs_left, self.false_alarm = most_runs, false_alarm

    def run(self, request, patience_s):
        if self.runs_left is not None:
            self.runs_left -= 1
            if self.runs_left < 0:
                raise TimeoutError
        options, rows = request["options"], request.get("faults", [])
        run = options.get("seed", 1) // 101
        fates = {row[0]: self.FATES[row[1]] for row in rows if row[2] != instrument.NO_RESULT}
        first_run = {"named": 0, "late": 3, "too late": 5}
        wrong = [sm for sm, fate in fates.items() if run >= first_run.get(fate, 99)]
        wrong += [sm + n for sm, fate in fates.items() if fate == "partner" for n in (0, 100)]
        dead = {"trap", "hang"} & set(fates.values())
        differs = not dead and bool(wrong or "caught" in fates.values())
        differs |= self.false_alarm and bool(rows)
        return {
            "passed": not (dead or differs),
            "alive": not dead,
            "wrong_data": differs,
            "mismatches": [{"detail": {"sms": wrong}}] * differs,
            "launches": {"k": 100 if "units" in options else 500},
            "strikes": [int(self.FATES[row[1]] != "idle") for row in rows],
            "hung": dead == {"hang"},
            "seconds": 0,
            "status": 0,
        }


SITES = {
    "k": [
        instrument.Site("add.s32", f, n, 0, (32,), n % 2, "Working", 0)
        for n, f in enumerate(Card.FATES)
    ]
}


def run_campaign(card, path):
    journal = campaign.Journal(path)
    campaign.Campaign(campaign.Sdc(10), card, path, SITES, journal, 1, 1).run(
        campaign.CHANCES, 1, 100
    )
    return journal


@pytest.mark.parametrize("cut_after", [None, 30, 100])
def test_each_fault_gets_its_own_outcome_whatever_runs_beside_it(tmp_path, cut_after):
    path = tmp_path / "journal"
    if cut_after:
        with pytest.raises(TimeoutError):
            run_campaign(Card(cut_after), path)
        path.write_text(path.read_text() + '{"key": "lasti')
    run_campaign(Card(), path)
    journal = campaign.Journal(path)
    expected = {"late": "named", "too late": "escaped", "masked": "escaped", "partner": "caught"}
    for fault in figures.faults_of(journal, SITES):
        for kind in campaign.CHANCES:
            fate = fault.site.text
            assert figures.outcome_of(journal, kind, fault) == expected.get(fate, fate)
            assert journal.get(f"{kind} {fault.number}").get("launches", 0) <= 500
    assert "| All | 100 |" in figures.report(journal, SITES)


@pytest.mark.parametrize("traps_are_known", [True, False])
def test_a_campaign_on_data_leaves_out_what_steers_and_ends_at_a_trap(tmp_path, traps_are_known):
    sites = {
        "k": [
            dataclasses.replace(site, steers=traps_are_known and site.text in campaign.APART)
            for site in SITES["k"]
        ]
    }
    journal = campaign.Journal(tmp_path / "journal")
    made = campaign.Campaign(campaign.Sdc(10), Card(), tmp_path, sites, journal, 1, 1)
    if traps_are_known:
        made.run(campaign.CHANCES, 1, 100, data_only=True)
        assert "unsettled" not in figures.report(journal, sites, data_only=True)
        assert "unsettled" in figures.report(journal, sites)
    else:
        with pytest.raises(RuntimeError, match="trapped or hung"):
            made.run(campaign.CHANCES, 1, 100, data_only=True)


def test_a_control_that_finds_something_fails_the_campaign(tmp_path):
    with pytest.raises(RuntimeError, match="the control failed"):
        run_campaign(Card(false_alarm=True), tmp_path / "journal")


SILENT_WORKER = """
import json, sys
for line in sys.stdin:
    if "bench" not in json.loads(line):
        reply = {"parts": [{"kind": "gpu"}], "sms": 4, "status": 0}
        print(json.dumps({"reply": reply}), flush=True)
"""


def test_a_gpu_that_stops_answering_gets_no_more_work(tmp_path, monkeypatch):
    program = tmp_path / "worker"
    program.write_text(f"#!{sys.executable}{SILENT_WORKER}")
    program.chmod(0o755)
    pool, asked, ask = workers.Workers(program, 0), [], workers.Worker.ask
    monkeypatch.setattr(workers.Worker, "ask", lambda *args: asked.append(args) or ask(*args))
    for _ in range(3):
        with pytest.raises(workers.Silence):
            pool.run({"bench": "sdc"}, 0.01)
    assert len(asked) == 1
    asked[0][0].process.communicate()


def test_traps_and_hangs_are_counted_apart_and_the_unsettled_as_missed():
    outcomes = ["named"] * 6 + ["caught"] * 2 + ["escaped", "unsettled", "idle", "trap", "hang"]
    assert figures.row("All", outcomes) == ["All", 13, 1, 1, 1, 10, "8 (80.0%)", "6 (75.0%)"]
