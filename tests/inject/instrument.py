"""Gives a kernel a twin in which any site can be made faulty, on any SM, while the program runs.

Sites that follow each other form a stretch. A stretch is there twice: as it was, and with a test
after each result. Only the SM whose row of `inject_table` (worker.c) names the stretch takes the
second, so the rest of the kernel keeps most of its speed."""

import itertools
from dataclasses import dataclass

from inject import ptx

STRETCH_RESULTS = 48
LONG_RUN = 600  # sites on end, whose two forms make the whole kernel spill: they get a second twin
SMS = 256
NO_RESULT = 0xFFFF  # a fault on it takes the tested path, counts strikes, and changes nothing

# Offsets in `struct table`.
STRUCK, LAUNCH, LIMIT, ROWS, ROW_BYTES, STRIKES = 0, 8, 12, 16, 32, 24

TABLE = f".visible .global .align 16 .b8 inject_table[{ROWS + SMS * ROW_BYTES}];\n"

ROW = f"""mov.u32 %i_t, %smid; mov.u64 %i_row, inject_table;
mad.wide.u32 %i_row, %i_t, {ROW_BYTES}, %i_row;"""

# Each thread has a generator of its own, and an execution strikes if that is low enough. Where an
# SM has one block, it does not matter which, so that a run can be repeated.
BEGIN = f""".reg .b32 %i_stretch, %i_result, %i_bit, %i_chance, %i_random, %i_strikes;
.reg .b32 %i_left, %i_then;
.reg .b32 %i_t, %i_mask32; .reg .b16 %i_mask16; .reg .b64 %i_row, %i_mask64;
.reg .pred %i_p, %i_strike;
{ROW}
ld.global.v4.u32 {{%i_stretch, %i_result, %i_bit, %i_chance}}, [%i_row+{ROWS}];
ld.global.u32 %i_random, [%i_row+{ROWS + 16}];
ld.global.u32 %i_t, [inject_table+{LAUNCH}]; mad.lo.u32 %i_random, %i_t, 0x9e3779b1, %i_random;
mov.u32 %i_t, %nctaid.x; setp.gt.u32 %i_p, %i_t, {SMS}; mov.u32 %i_t, %ctaid.x;
@%i_p mad.lo.u32 %i_random, %i_t, 0x27d4eb2f, %i_random;
mov.u32 %i_t, %tid.x; mad.lo.u32 %i_random, %i_t, 0x85ebca6b, %i_random;
shr.u32 %i_t, %i_random, 16; xor.b32 %i_random, %i_random, %i_t;
mul.lo.u32 %i_random, %i_random, 0x7feb352d;
shr.u32 %i_t, %i_random, 15; xor.b32 %i_random, %i_random, %i_t;
ld.global.u32 %i_left, [inject_table+{LIMIT}]; mov.u32 %i_then, %globaltimer_lo;
mov.u32 %i_strikes, 0;"""

# A function keeps nothing from call to call.
VARY = "mov.u32 %i_t, %clock; mad.lo.u32 %i_random, %i_t, 0xc2b2ae35, %i_random;"

END = f"""{ROW} cvt.u64.u32 %i_mask64, %i_strikes; setp.ne.u32 %i_p, %i_strikes, 0;
@%i_p red.global.add.u64 [%i_row+{ROWS + STRIKES}], %i_mask64;"""

# Before each branch back. A turn counts for 1 ms at most, since other processes have the GPU too.
DEADLINE = """mov.u32 %i_t, %globaltimer_lo; sub.u32 %i_then, %i_t, %i_then;
min.u32 %i_then, %i_then, 1000000; sub.u32 %i_left, %i_left, %i_then; mov.u32 %i_then, %i_t;
setp.lt.s32 %i_p, %i_left, 0; @%i_p trap;"""

DECIDE = """mad.lo.u32 %i_random, %i_random, 747796405, 2891336453;
setp.le.u32 %i_strike, %i_random, %i_chance;"""

# A thread's first strike is also told to the host's memory, which a trap leaves readable.
COUNT = f"""setp.eq.and.u32 %i_p, %i_strikes, 0, %i_strike;
@!%i_p bra $i_told{{0}};
ld.global.u64 %i_row, [inject_table+{STRUCK}]; mov.u32 %i_t, %smid;
mad.wide.u32 %i_row, %i_t, 4, %i_row; st.volatile.global.u32 [%i_row], 1;
$i_told{{0}}:
@%i_strike add.u32 %i_strikes, %i_strikes, 1;
shl.b32 %i_mask32, 1, %i_bit; shl.b64 %i_mask64, 1, %i_bit; cvt.u16.u32 %i_mask16, %i_mask32;"""


@dataclass(frozen=True)
class Site:
    opcode: str
    text: str
    stretch: int
    first: int  # the number, within the stretch, of its first result
    widths: tuple
    steers: bool
    role: str
    twin: int

    def locate(self, bit):
        """Which result of the stretch holds that bit of the instruction's, and its place there."""
        for number, width in enumerate(self.widths):
            if bit < width:
                return self.first + number, bit
            bit -= width
        raise IndexError(bit)


def flip(register, bits, number):
    change = f"xor.b{bits} {register}, {register}, %i_mask{bits}"
    return (
        f"setp.eq.and.u32 %i_p, %i_result, {number}, %i_strike; "
        f"@%i_p {f'not.pred {register}, {register}' if bits == 1 else change};"
    )


def tested_store(statement, first):
    """It stores copies, since the registers themselves must stay right."""
    lines, values = ["{"], ptx.NAME.findall(statement.operands[1])
    for number, (register, _) in enumerate(statement.results):
        copy, width = f"%i_copy{number}", statement.register_bits[register]
        lines += [f".reg .b{width} {copy}; mov.b{width} {copy}, {register};"]
        lines += [flip(copy, width, first + number)]
        values[values.index(register)] = copy
    value = "{" + ", ".join(values) + "}" if statement.operands[1][0] == "{" else values[0]
    operands = ", ".join([statement.operands[0], value, *statement.operands[2:]])
    guard = f"@{statement.guard} " if statement.guard else ""
    return [*lines, f"{guard}{statement.opcode} {operands};", "}"]


def flips(statement, first):
    return [flip(*result, first + number) for number, result in enumerate(statement.results)]


def write_stretch(statements, number):
    lines, first = [DECIDE], 0
    if guard := statements[0].guard:
        lines += [f"and.pred %i_strike, %i_strike, {guard};"]
    lines += [COUNT.format(number)]
    for each in statements:
        if each.name == "wgmma":  # Its sums may be touched only when it has finished.
            lines += [
                "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
                f"vote.sync.any.pred %i_p, %i_strike, -1; @!%i_p bra.uni $i_spared{number};",
                *flips(each, first),
                f"$i_spared{number}: wgmma.fence.sync.aligned;",
            ]
        else:
            lines += tested_store(each, first) if each.stores else [each.text, *flips(each, first)]
        first += len(each.results)

    plain = [each.text for each in statements]
    test = f"setp.eq.u32 %i_p, %i_stretch, {number};"
    if statements[0].name == "wgmma":
        return [*plain, test, f"@!%i_p bra.uni $i_join{number};", *lines, f"$i_join{number}:"]
    return [
        f"{test} @%i_p bra.uni $i_tested{number};",
        *plain,
        f"bra.uni $i_join{number}; $i_tested{number}:",
        *lines,
        f"$i_join{number}:",
    ]


def stands_alone(statement):
    return statement.guard or statement.name == "wgmma"


def write_function(function, twin, sites):
    lines, stretch = [function.head, BEGIN, *([] if function.is_kernel else [VARY])], []
    answered, twins = False, []
    for is_site, run in itertools.groupby(function.body, lambda each: each.is_site):
        length = len(list(run))
        twins += [int(is_site and length > LONG_RUN)] * length
    for place, statement in enumerate([*function.body, ptx.Statement("}")]):
        if stretch and (
            not statement.is_site
            or stands_alone(statement)
            or stands_alone(stretch[0])
            or sum(len(each.results) for each in stretch) >= STRETCH_RESULTS
        ):
            number, first = sites[-1].stretch + 1 if sites else 1, 0
            for each in stretch:
                widths = tuple(bits for _, bits in each.results)
                sites.append(
                    Site(
                        each.opcode,
                        each.text,
                        number,
                        first,
                        widths,
                        each.steers,
                        each.role,
                        twins[place - 1],
                    )
                )
                first += len(widths)
            tested = twins[place - 1] == twin
            lines += write_stretch(stretch, number) if tested else [each.text for each in stretch]
            stretch = []
        if statement.is_site:
            stretch.append(statement)
            continue
        if any(target <= place for target in statement.targets):
            lines.append(DEADLINE)
        # Nothing may come between a function's storing of its value and its return.
        answers = statement.opcode.startswith("st.param") and "func_retval" in statement.text
        if (answers or statement.name in ("ret", "exit")) and not answered:
            lines += [END, "mov.u32 %i_strikes, 0;"]
        answered = answers
        lines.append(statement.text)
    return "\n".join(lines) + "\n"


def instrument(module, kernel, twin=0):
    """A module with that kernel alone, and its sites, of which it can corrupt those of `twin`."""
    text, sites, chosen = "", [], [kernel, *ptx.called_by(module, kernel)]
    for piece in module:
        if isinstance(piece, str):
            text += piece
        elif any(piece is each for each in chosen):
            text += write_function(piece, twin, sites)
        elif not piece.is_kernel:
            text += "\n".join([piece.head, *(each.text for each in piece.body), "}\n"])
    return text.replace(".address_size 64\n", ".address_size 64\n" + TABLE, 1), sites
