"""The shape lists of `assay gemm`, through --dry-run."""

import json
import random

import pytest

SIDES = ("batch", "m", "n", "k")


@pytest.fixture
def read(assay, tmp_path):
    def run(text, *args):
        (tmp_path / "s.csv").write_bytes(text.encode())
        return assay("gemm", "s.csv", "--dry-run", "--format", "json", *args)

    return run


def shapes(done, *keys):
    assert done.returncode == 0, done.stderr
    return [tuple(shape.get(key) for key in keys) for shape in json.loads(done.stdout)]


def test_mm_bench_fields_survive_a_round_trip(assay, read):
    text = "MM,NONE,BF16,1,10,20,30,RC\nADDMM,MATRIX,F16,1,1,2,3,CR\n"
    text += "BMM,NONE,TF32,1,4,5,6,RR\nBADDBMM,BATCHED_VECTOR,BF16,7,8,9,10,CC\n"
    assert shapes(read(text), *SIDES, "dtype", "layout", "op", "bias")[1::2] == [
        (1, 1, 2, 3, "fp16", "CR", "ADDMM", "MATRIX"),
        (7, 8, 9, 10, "bf16", "CC", "BADDBMM", "BATCHED_VECTOR"),
    ]
    assert assay("gemm", "s.csv", "--dry-run", "--format", "csv").stdout == text
    typed = "\ufeffOur shapes\r\n\r\n" + text.lower().replace(",", " ; ").replace("\n", ";;\r\n")
    typed += "Total;;;10;23;36;49"
    assert read(typed).stdout == read(text).stdout


def test_headed_lists_read_the_same_however_they_were_saved(read):
    chance = random.Random(8)
    for _ in range(12):
        separator, ending = chance.choice(",;\t"), chance.choice(["\n", "\r\n", "\r"])
        m = chance.choice(["4096", '"4,096"', "4096.0", "4\u00a0096", "4.096E+03", " 4096 "])
        columns = [
            (chance.choice(["M", "m", "M (rows)"]), m, "1"),
            ("n", "20", "2"),
            ("K", "30", "3"),
            (chance.choice(["B", "Batch size"]), "4", ""),
            (chance.choice(["dtype", "Data Type"]), chance.choice(["torch.float16", "F16"]), ""),
            ("Layout", "cr", ""),
            ("bias", chance.choice(["True", "vector", "1"]), "False"),
            (chance.choice(["Layer", "name"]), '"up, ""wide"""', ""),
            ("owner", "x", "y"),
        ]
        chance.shuffle(columns)
        rows = [separator.join(row) + separator for row in zip(*columns, strict=True)]
        lines = ["Shapes for Q3", separator * 4, rows[0], rows[1], "", "# note", rows[0], rows[2]]
        done = read(ending.join(lines), "--dtype", "tf32")
        assert shapes(done, *SIDES, "dtype", "layout", "op", "name") == [
            (4, 4096, 20, 30, "fp16", "CR", "BADDBMM", 'up, "wide"'),
            (1, 1, 2, 3, "tf32", "RC", "MM", None),
        ], lines
        assert "ignored: owner" in done.stderr


GOOD = "MM,NONE,BF16,1,1,2,3,RC\n"


def test_a_bad_row_is_named(read):
    for text, said in [
        (GOOD + "\nMM,NONE,BF16,1,1,2,3\n", "s.csv:3: expected the 8 fields"),
        ("MMM,NONE,BF16,1,1,2,3,RC\n" + GOOD, "s.csv:1: expected MM, ADDMM"),
        (GOOD + "MM,NONE,BF16,2,1,2,3,RC", "s.csv:2: MM needs a batch of 1"),
        (GOOD + "ADDMM,NONE,BF16,1,1,2,3,RC", "s.csv:2: ADDMM needs a bias"),
        (GOOD + "BMM,VECTOR,BF16,1,1,2,3,RC", "s.csv:2: BMM takes the bias NONE"),
        (GOOD + "ADDMM,BATCHED_MATRIX,BF16,1,1,2,3,RC", "s.csv:2: ADDMM takes the bias VECTOR"),
        (GOOD + "MM,NONE,BF17,1,1,2,3,RC", "s.csv:2: type: expected bf16"),
        ("m,n,k,layout\r\n1,2,3,NT\r\n", "s.csv:2: layout: expected RR"),
        ("m,n,k\n1,2,3\n1,0,3\n4,5,6", "s.csv:3: N: expected a whole number"),
        ("m,n,k\n1,2.5,3", "not '2.5'"),
        ("m,n,k\n1,2", "K: expected a whole number from 1 to 2147483647, not an empty cell"),
        ("m,n,k\n1,024,2,3", "s.csv:2: 4 cells stand under 3 headings"),
        ("Layer,M,N,K,\nfc,4,096,1024,64,", "s.csv:2: 5 cells stand under 4 headings"),
        ("M,N,K,,note\n4,096,1024,64,,", "s.csv:2: '64' stands under no heading"),
        ('"MM,NONE,BF16,1,8,8,8,RC"\n' + GOOD, "s.csv:1: expected the 8 fields"),
        ("Ours\nMM NONE BF16 1 8 8 8 RC\n" + GOOD, "s.csv:2: expected the 8 fields"),
        ("MM BF16 1 8 8 8 RC\n" + GOOD, "s.csv:1: expected the 8 fields"),
        ('MM,"NONE,BF16,1,8,8,8,RC"\n' + GOOD, "s.csv:1: expected the 8 fields"),
        ("MM,NONE\n" + GOOD, "s.csv:1: expected the 8 fields"),
        ("m;n;k\n4.000;2;3", "'4.000' may be 4000 or 4"),
        ("m,n,k,M\n1,2,3,4", "s.csv:1: the headings 'm' and 'M' mean the same"),
        ('m,n,k,name\n1,2,3,"a\n4,5,6,b\n', "a quote on an earlier line is not closed"),
        ("m,n,k\n2000000000,2000000000,1", "above the limit of 10^15 elements"),
        ("m,n,k\n1,\x1b[2J,3", "not '\\x1b[2J'"),
        ("m,n,k\n", "no shape stands under the headings"),
        ("1,2,3\n", "s.csv:1: expected the headings M, N and K"),
    ]:
        done = read(text)
        assert (done.returncode, done.stdout) == (2, "") and said in done.stderr, text


def test_titles_comments_and_unheaded_columns_are_passed_over(read):
    for title in (
        "MM shapes",
        "BMM 8 x 512 x 512 in BF16",
        "MM, BF16",
        "# MM NONE BF16 1 8 8 8 RC",
    ):
        assert shapes(read(f"{title}\n{GOOD}"), "m") == [(1,)], title
    text = "name,M,N,K\n# batch sizes 1, 8, 64\n# old2,1,2,3\n## old,1,2,3\n# name,K,N,M\n"
    text += "#1,4,5,6\n#3 qkv,7,8,9\n"
    assert shapes(read(text), "name", "m") == [("#1", 4), ("#3 qkv", 7)]
    for text in ("# M,N,K\n4,5,6", ",M,N,K\n0,4,5,6", "M,N,,K,\n4,5,new,6,"):
        assert shapes(read(text), "m", "n", "k") == [(4, 5, 6)], text


def test_shapes_and_ranges_on_the_command_line(assay):
    def dry(*words):
        return assay("gemm", *words, "--dry-run", "--format", "json")

    assert shapes(dry("1,16..40x8..24+16x3", "2X4X5X6"), *SIDES) == [
        *((1, m, n, 3) for m in (1, 16, 32) for n in (8, 24)),
        (2, 4, 5, 6),
    ]
    assert len(shapes(dry("transformer"), "m")) == 30
    for word, said in [
        ("4x4", "expected MxNxK"),
        ("4x0x4", "expected sides from 1"),
        ("8..4x4x4", "must not end below"),
        ("1..2000000000+1x4x4", "limit of 100000 shapes"),
    ]:
        done = dry(word)
        assert done.returncode == 2 and said in done.stderr


def test_other_projects_lists(assay, samples):
    def dry(name):
        return assay("gemm", samples / "shapes" / name, "--dry-run", "--format", "json")

    assert shapes(dry("mm_bench-mini_example.csv"), *SIDES, "dtype", "layout") == [
        (1, 100, 200, 300, "bf16", "RC"),
        (1, 104, 204, 304, "bf16", "RC"),
    ]
    layers = shapes(dry("scalesim-gpt2.csv"), "name", "m", "n", "k")
    assert len(layers) == 6 and layers[2] == ("Linear1", 1024, 4800, 1600)
