"""Reads PTX as nvcc writes it, and finds the instructions on which a fault can be put."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

HEAD = re.compile(
    r"(?:\.(?:visible|weak) +)?\.(entry|func)\s*(?:\([^)]*\)\s*)?([\w$]+)[^;{]*\{",
)
STATEMENT = re.compile(r"\s*([{}]|[\w$]+\s*:(?!:)|\.loc[^\n]*|[^;]+;)")
INSTRUCTION = re.compile(r"(?:@(!?[%\w$]+)\s+)?([a-z][\w.:]*)\s*(.*);", re.S)
OPERAND = re.compile(r"\{[^}]*\}(?:\|[%\w$]+)?|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*")
NAME = re.compile(r"[%\w$.]+")

# Their first operand may be a register, and is then read.
READS_FIRST = re.compile(r"(bar|barrier)(?!.*\.red)\b|(brx|call|nanosleep|stackrestore)\b")
STORES = re.compile(r"(st|stmatrix|red)\b")
# These wait for other threads: for those of the mask that is their last operand, or by any operand.
TAKES_MASK = ("shfl", "vote", "match", "redux", "elect")
WAITS = ("bar", "barrier", "mbarrier", "wgmma")
LONGEST_WAIT = 24  # statements


@dataclass
class Statement:
    """An instruction; or, with no opcode, a label, a directive or a brace."""

    text: str
    guard: str = ""
    opcode: str = ""
    operands: list = field(default_factory=list)
    results: list = field(default_factory=list)  # (register, bits) of what it writes or stores
    register_bits: dict = field(default_factory=dict)
    targets: list = field(default_factory=list)  # the places in the body to which it may branch
    is_site: bool = False
    role: str = ""
    steers: bool = False  # a wrong result might trap or hang

    @property
    def name(self):
        return self.opcode.split(".")[0]

    @property
    def stores(self):
        return bool(STORES.match(self.opcode))

    @property
    def bits(self):
        return sum(bits for _, bits in self.results)


@dataclass
class Function:
    name: str
    is_kernel: bool
    head: str
    body: list


def type_bits(word):
    """Of `pred`, `b32` or `f16x2`; None for a word that is no type."""
    match = re.fullmatch(r"(?:[bsuf]|bf)(\d+)(x2)?", word)
    return 1 if word == "pred" else match and int(match[1]) * (2 if match[2] else 1)


class Scope:
    """What one pair of braces declares. Inline assembly uses the same names again and again."""

    def __init__(self, outer=None):
        self.outer, self.registers, self.labels = outer, {}, {}

    def declare(self, text):
        _, kind, names = text.rstrip(";").replace(".reg.", ".reg .").split(None, 2)
        if not type_bits(kind[1:]):
            raise ValueError(f"expected a scalar type: {text}")
        for name in names.split(","):
            self.registers[re.sub(r"<\d+>", "<>", name.strip())] = type_bits(kind[1:])

    def bits(self, name):
        found = self.registers.get(name) or self.registers.get(re.sub(r"\d+$", "<>", name))
        return found or (self.outer and self.outer.bits(name))

    def place(self, label):
        if label not in self.labels and not self.outer:
            raise ValueError(f"no label {label}")
        return self.labels[label] if label in self.labels else self.outer.place(label)


def results_of(statement, scope):
    operands = statement.operands
    passes_argument = statement.opcode.startswith("st.param") or (
        statement.opcode.startswith("ld.param") and operands[1].startswith("[retval")
    )
    if not operands or passes_argument or READS_FIRST.match(statement.opcode):
        return []
    operand = operands[statement.stores]
    if operand.startswith("["):
        return []
    found = [(name, scope.bits(name)) for name in NAME.findall(operand) if scope.bits(name)]
    if statement.name == "st":  # which may take the low bits alone
        stored = type_bits(statement.opcode.split(".")[-1])
        return [(name, min(bits, stored)) for name, bits in found]
    return found


def read_body(text, at):
    """The statements from `at` to the brace that closes the function, and where that ends."""
    body, scopes, scope = [], [], Scope()
    while True:
        match = STATEMENT.match(text, at)
        if not match:
            raise ValueError("a function has no end")
        at, statement = match.end(), Statement(" ".join(match[1].split()))
        if statement.text == "}" and not scope.outer:
            break
        if statement.text in "{}":
            scope = Scope(scope) if statement.text == "{" else scope.outer
        elif statement.text.endswith(":"):
            scope.labels[statement.text[:-1].strip()] = len(body)
        elif statement.text.startswith(".reg"):
            scope.declare(statement.text)
        elif statement.text.startswith('.pragma "used_bytes'):
            continue  # a hint about the next instruction, which is about to get a twin
        elif not statement.text.startswith("."):
            parts = INSTRUCTION.fullmatch(statement.text)
            if not parts:
                raise ValueError(f"expected an instruction: {statement.text}")
            statement.guard, statement.opcode = parts[1] or "", parts[2]
            statement.operands = [each.strip() for each in OPERAND.findall(parts[3])]
            statement.results = results_of(statement, scope)
            statement.register_bits = {name: scope.bits(name) for name, _ in statement.results}
        body.append(statement)
        scopes.append(scope)

    for statement, scope in zip(body, scopes, strict=True):
        if statement.name == "bra":
            statement.targets = [scope.place(statement.operands[0])]
        elif statement.name == "brx":
            labels = NAME.findall(body[scope.place(statement.operands[1]) + 1].text)[1:]
            statement.targets = [scope.place(label) for label in labels]
    return body, at


def edges(body):
    """For each place, those that can come after it; and those that can come before it."""
    after = [list(each.targets) for each in body] + [[]]
    before = [[] for _ in after]
    for place, statement in enumerate(body):
        if statement.guard or statement.name not in ("bra", "brx", "ret", "exit", "trap"):
            after[place].append(place + 1)
        for following in after[place]:
            before[following].append(place)
    return after, before


def reach(starts, neighbours):
    seen, left = set(), [place for start in starts for place in neighbours[start]]
    while left:
        if (place := left.pop()) not in seen:
            seen.add(place)
            left += neighbours[place]
    return seen


def on_waits(body):
    """The places on short loops that read the clock or sleep."""
    after, found = edges(body)[0], set()
    for start, statement in enumerate(body):
        if statement.name == "nanosleep" or "%clock64" in statement.operands:
            paths = [[start]]
            for path in paths:
                if start in after[path[-1]]:
                    found |= set(path)
                elif len(path) < LONGEST_WAIT:
                    paths += [[*path, place] for place in after[path[-1]] if place not in path]
    return found


def on_loops(body):
    """The places from which control can come back to the same place."""
    (after, before), found = edges(body), set()
    for place, statement in enumerate(body):
        if place not in found and any(target <= place for target in statement.targets):
            found |= reach([place], after) & reach([place], before)
    return found


def roles(body):
    """Of the places that do not work. A pipe makes its operands, waits for all SMs, and works."""
    (after, before), waits = edges(body), on_waits(body)
    first = reach(waits, before) - reach(waits, after)
    return dict.fromkeys(first, "Making operands") | dict.fromkeys(waits, "Waiting")


def steering_registers(body):
    """Those that can reach an address, a guard, a wait, or an instruction with no result."""
    sources, found = defaultdict(set), set()
    for each in body:
        addresses = " ".join(operand for operand in each.operands if operand.startswith("["))
        read = set(NAME.findall(" ".join(each.operands[bool(each.results) :])))
        found |= set(NAME.findall(f"{each.guard} {addresses}"))
        if each.name in TAKES_MASK:
            found |= set(NAME.findall(each.operands[-1]))
        if not each.results or each.name in WAITS:
            found |= read
        elif not each.stores:
            for register, _ in each.results:
                sources[register] |= read
    left = list(found)
    while left:
        more = sources[left.pop()] - found
        found |= more
        left += more
    return found


def read_module(text):
    """Its functions, and the text between them, in their order.

    A site is an instruction with a result that is on a loop of a kernel, or in another function."""
    text = re.sub(r"//[^\n]*|/\*.*?\*/", "", text, flags=re.S)
    pieces, at = [], 0
    while head := HEAD.search(text, at):
        pieces.append(text[at : head.start()])
        body, at = read_body(text, head.end())
        is_kernel = head[1] == "entry"
        steering, other_roles = steering_registers(body), roles(body)
        for place in on_loops(body) if is_kernel else range(len(body)):
            body[place].is_site = bool(body[place].results)
            body[place].role = other_roles.get(place, "Working")
            body[place].steers = any(name in steering for name, _ in body[place].results)
        pieces.append(Function(head[2], is_kernel, head[0], body))
    return [*pieces, text[at:]]


def kernels_of(module):
    return [piece for piece in module if isinstance(piece, Function) and piece.is_kernel]


def called_by(module, kernel):
    """The functions that it may call. Through a pointer, that is any."""
    others = [piece for piece in module if isinstance(piece, Function) and not piece.is_kernel]
    found = [kernel]
    for function in found:
        for call in (each for each in function.body if each.name == "call"):
            named = [other for other in others if other.name in call.operands]
            found += [other for other in named or others if all(other is not f for f in found)]
    return found[1:]
