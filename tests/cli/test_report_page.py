"""report.html: what it says and draws, and how a browser takes it."""

import base64
import re
from xml.etree import ElementTree

import pytest
from report_cases import HOSTILE_NAMES, eventful, write_fleet
from rigs.browser import browser  # noqa: F401
from stored_run import LIMITS, START, StoredRun

NODES = [f"n{i:02}" for i in range(30)]


@pytest.fixture
def page(assay, tmp_path):
    """Writes the page of some stored runs, and gives its path."""
    (tmp_path / "limits.yaml").write_text(LIMITS)

    def write(*runs, args=(), name="page.html"):
        files = [run.write(tmp_path / f"{i}.jsonl") for i, run in enumerate(runs)]
        done = assay("report", *files, "--limits", "limits.yaml", "-o", name, *args)
        assert done.returncode in (0, 1, 3), done.stderr
        return tmp_path / name

    return write


def words(element):
    return "".join(element.itertext())


def chart(path, title):
    """The page is well-formed XML too, which is a check in itself."""
    figures = ElementTree.parse(path).iter("figure")
    return next(figure for figure in figures if words(figure).strip().startswith(title))


def of_class(element, name):
    return [each for each in element.iter() if name in each.get("class", "").split()]


def points(path):
    return [tuple(map(float, pair.split())) for pair in re.split("[ML]", path.get("d"))[1:]]


def test_a_run_leaves_the_page_that_report_gives(assay, tmp_path):
    assay("bench", "hbm", "--backend", "host", "--size", "256K", "-o", "out")
    written = (tmp_path / "out/report.html").read_text()
    assert "Verdict: " in written and written == assay("report", "out", "--format", "html").stdout


def test_the_verdict_comes_first_and_then_what_to_do(page):
    text = words(ElementTree.parse(page(eventful())).find("body/main"))
    order = ["Verdict: FAIL for n01", "gpu0 PASS", "gpu2 INCOMPLETE", "gpu3 FAIL", "What to do"]
    order += ["assay bench hbm --devices 3", "no permission", "Summary"]
    positions = [text.index(phrase) for phrase in order]
    assert positions == sorted(positions)


def test_a_bar_is_drawn_to_scale_against_peak_and_limit(page):
    read = of_class(chart(page(eventful()), "read"), "bar")[0]
    lengths = [(bar.get("class"), bar.get("width")) for bar in of_class(read, "length")]
    assert lengths[0] == ("length pass", "94.0%") and lengths[3] == ("length fail", "50.0%")
    assert of_class(read, "tick")[0].get("x1") == "92.2%"  # 2% under the siblings
    assert "FAIL on gpu3" in words(read)


def test_the_maps_mark_the_slow_link_and_the_slow_sm(page):
    path = page(eventful())
    links = chart(path, "copy, GB/s")
    squares = list(links.iter("rect"))
    (slow,) = of_class(links, "missed")
    assert len(squares) == 56 and squares.index(slow) == 7 + 5
    assert [words(label) for label in of_class(links, "inverse")] == ["175"]
    units = chart(path, "gpu3: 132 SMs")
    assert [words(unit) for unit in of_class(units, "missed")] == ["57: 75%"]
    assert "SM 57 at 75%" in words(units) and not of_class(chart(path, "gpu2: 132 SMs"), "missed")


def test_a_curve_goes_by_the_logarithm_of_the_size(page):
    curves = chart(page(eventful()), "h2d by size")
    (x0, y0), (x1, y1), (x2, y2) = points(of_class(curves, "stroke")[0])
    assert x1 - x0 == pytest.approx(x2 - x1, abs=0.2) and x0 < x1 and y0 > y1 > y2
    assert "At 1 GiB: 60 GB/s" in words(curves)


def test_the_burn_is_cut_out_of_the_run_and_keeps_a_short_dip(page):
    class Timed(StoredRun):
        def records(self):
            """In a real run samples name no benchmark, and an outcome follows its step's."""
            *records, end = [record for record in super().records() if record["type"] != "sample"]
            (burn,) = [r for r in records if r["type"] == "outcome" and r["bench"] == "burn"]
            records.remove(burn)
            sample = {"type": "sample", "node": self.node, "run": "r1", "part": "gpu0"}
            for second in range(1000):
                watts = 350 if second == 431 else 700 if 100 <= second <= 700 else 70
                records.append({**sample, "time": START + second, "power_w": watts})
                records += [{**burn, "seconds": 600}] if second == 700 else []
            return [*records, end]

    power = chart(page(Timed(gpus=1)), "Power, W, through the burn")
    heights = [y for _, y in points(of_class(power, "stroke")[0])]
    assert "10 min" in words(power) and len(set(heights)) == 2
    assert heights.count(max(heights)) == 1 and len(heights) < 200


def test_many_nodes_keep_their_findings_but_not_all_their_charts(page):
    runs = [StoredRun(name, gpus=2) for name in NODES]
    for run in runs[:20]:
        run.find("hbm/read", "gpu0")["value"] = 1
    text = words(ElementTree.parse(page(*runs)).find("body/main"))
    assert text.count("What to do") == 20 and text.count("Power, W") == 12 and "n29" in text


def test_a_fleet_has_its_outliers_marked_beyond_the_limit(assay, tmp_path):
    write_fleet(tmp_path / "f.jsonl", NODES, slow=["n07", "n19"])
    assert assay("fleet", "f.jsonl", "-o", "f.html").returncode == 1
    spread = chart(tmp_path / "f.html", "mem-bw/h2d_bw")
    limit = points(of_class(spread, "limit")[0])[0][0]
    marks = [float(mark.get("d")[1:].split()[0]) for mark in of_class(spread, "outlier")]
    assert len(marks) == 2 and max(marks) < limit
    assert "n07 gpu1" in words(spread) and "n19 gpu1" in words(spread)
    headings = [words(heading) for heading in ElementTree.parse(tmp_path / "f.html").iter("h2")]
    assert headings[:2] == ["What to do", "Nodes, worst first"]
    assert headings.index("Findings, node by node") < headings.index("Distributions")


OPEN_ALL = "document.querySelectorAll('details').forEach(fold => fold.open = true)"

# On a screen, a wide table scrolls within its own frame. On paper nothing can.
OVERFLOWING = """[...document.querySelectorAll('main *')]
    .filter(each => matchMedia('print').matches || !each.closest('.scroll > *'))
    .filter(each => each.getBoundingClientRect().right > document.documentElement.clientWidth + 1)
    .map(each => each.outerHTML.slice(0, 100))"""

# The least ratio, as WCAG defines it, between any text and the card behind it.
CONTRAST = """(() => {
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(part => part / 255)
        .map(part => part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4)
        .reduce((sum, part, i) => sum + part * [0.2126, 0.7152, 0.0722][i], 0.05);
    const card = light(getComputedStyle(document.querySelector('header')).backgroundColor);
    return [card, Math.min(...[...document.querySelectorAll('main *')].map(each => {
        const ink = light(getComputedStyle(each).color);
        return Math.max(ink / card, card / ink);
    }))];
})()"""


@pytest.mark.rig
@pytest.mark.xdist_group("browser")
class TestInChromium:
    @pytest.fixture
    def chromium(self, browser):  # noqa: F811
        return browser

    @pytest.fixture
    def pages(self, assay, page, tmp_path):
        name = "".join(HOSTILE_NAMES) + "w" * 200
        run = eventful(name)
        run.parts[3].update(model=name, serial=name)
        run.add(name, name, "gpu3", 1, name, peak=2)
        write_fleet(tmp_path / "f.jsonl", [*NODES, name], slow=[name])
        assay("fleet", "f.jsonl", "-o", "fleet.html")
        part = page(run, args=("--part", "gpu3"), name="part.html")
        return name, [page(run), part, tmp_path / "fleet.html"]

    def test_the_checks_themselves_can_fail(self, chromium, tmp_path):
        (tmp_path / "bad.html").write_text("<main><img src=x.png><p style='width:400px'>")
        chromium.open(tmp_path / "bad.html", width=380)
        assert len(chromium.requests()) == 2 and len(chromium.value(OVERFLOWING)) == 1

    def test_nothing_is_loaded_nothing_overflows_and_names_stay_text(self, chromium, pages):
        name, paths = pages
        for path in paths:
            chromium.open(path, width=380)
            chromium.value(OPEN_ALL)
            assert chromium.requests() == [path.as_uri()] and chromium.complaints() == []
            assert chromium.value("document.querySelectorAll('script, img').length") == 0
            assert name in chromium.value("document.body.innerText")
            assert chromium.value(OVERFLOWING) == []
            assert chromium.value("document.documentElement.scrollWidth") <= 380

    def test_text_can_be_read_in_the_light_and_in_the_dark(self, chromium, page):
        path = page(eventful())
        for scheme in ("light", "dark"):
            chromium.open(path, scheme=scheme)
            card, contrast = chromium.value(CONTRAST)
            assert (card < 0.1) == (scheme == "dark") and contrast >= 4.5

    def test_paper_has_everything_unfolded_and_within_its_width(self, chromium, page):
        chromium.open(page(eventful()), width=688, media="print")  # A4, less the margins
        unseen = "[...document.querySelectorAll('td')].filter(td => !td.checkVisibility()).length"
        assert chromium.value(unseen) == 0 and chromium.value(OVERFLOWING) == []
        assert base64.b64decode(chromium.call("Page.printToPDF")["data"]).startswith(b"%PDF")
