"""`pawl report`, on made-up logs and on a real run's."""

import html.parser
import json
import re
import resource
import shutil
import signal
import subprocess
from xml.etree import ElementTree

import pytest
from harness.processes import PATIENCE_S, SANITIZED, call, descendants, kill, wait_until

EPOCH = 1_800_000_000
HOSTILE = """a "b" 'c' </title><img src=x onerror=alert(1)><script>&amp; {0} é"""


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source = source
        self._tree = ElementTree.TreeBuilder()
        self.feed(source)
        self.root = self._tree.close()

    def handle_starttag(self, tag, attributes):
        self._tree.start(tag, dict(attributes))
        if tag == "meta":
            self._tree.end(tag)

    def handle_endtag(self, tag):
        assert self._tree.end(tag).tag == tag

    def handle_data(self, data):
        self._tree.data(data)

    def __getitem__(self, name):
        return self.root.find(f".//*[@id='{name}']")

    def text(self, name):
        return text_of(self[name])

    def tile(self, name):
        return [text_of(part) for part in self[name]]

    def legend(self, name):
        return [text_of(key) for key in self[name].findall("header/p/span")]

    def rows(self):
        """Running time, step, event, process and detail."""
        rows = self["events"].findall(".//tr[td]")
        return [tuple(map(text_of, row))[-5:] for row in rows]

    def lanes(self):
        """The tooltips of each one's marks."""
        return {
            lane.findtext("text/title"): [title.text for title in lane.findall("path/title")]
            for lane in self["lanes"].iter("g")
        }

    def dots(self, name, style):
        return [dot.findtext("title") for dot in self[name].findall(f".//circle[@class='{style}']")]

    def values(self, name, style):
        """The corners of a path, as the chart's own linear axes read."""
        chart = self[name]
        numbers = re.findall(r"[\d.]+", chart.find(f".//path[@class='{style}']").get("d"))

        def read(axis, pixels):
            ticks = chart.findall(f".//text[@class='{axis}']")
            (a, low), (b, high) = (
                (float(tick.get(axis)), float(tick.text.replace(",", "").split()[0]))
                for tick in (ticks[0], ticks[-1])
            )
            return [low + (float(pixel) - a) / (b - a) * (high - low) for pixel in pixels]

        return list(zip(read("x", numbers[::2]), read("y", numbers[1::2]), strict=True))


def text_of(element):
    return "".join(element.itertext())


def event(seconds, kind, step=None, **fields):
    fields = fields if step is None else {"step": step, **fields}
    return json.dumps({"time": EPOCH + seconds, "event": kind, **fields})


def draw(folder, lines=None):
    if lines is not None:
        folder.mkdir(exist_ok=True)
        with (folder / "events.jsonl").open("w") as log:
            log.writelines(f"{line}\n" for line in lines)
    drawn = call("pawl", "report", folder, "--out", folder / "report.html")
    assert (drawn.returncode, drawn.stderr) == (0, "")
    page = Page((folder / "report.html").read_text())
    assert not any(re.search("nan|inf", part.get("d", "")) for part in page.root.iter())
    return page


def render(file):
    """Returns what Chromium's console said, and the page as it understood it."""
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("there is no chromium; tools/install_deps.sh browser installs it")
    picture = file.with_suffix(".png")
    command = [
        *(chromium, "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={file.parent / 'profile'}"),
        *("--enable-logging=stderr", "--window-size=1200,1200", f"--screenshot={picture}"),
        *("--dump-dom", file.as_uri()),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=True)
    wait_until(lambda: not descendants(), "Chromium's own children to exit")
    assert picture.read_bytes().startswith(b"\x89PNG")
    return [line for line in shown.stderr.splitlines() if ":CONSOLE" in line], Page(shown.stdout)


def test_a_rollback_replaces_the_steps_and_evaluations_that_it_undid(tmp_path):
    quick = dict(pull_ms=10, compute_ms=60, push_ms=20, barrier_ms=10)
    slow = dict(pull_ms=10, compute_ms=60, push_ms=20, barrier_ms=110)
    page = draw(
        tmp_path,
        [
            event(0, "run_started", 0),
            event(0, "shard_joined", shard=0),
            event(0, "worker_joined", worker="w10"),
            event(0, "worker_joined", worker="w2"),
            event(1, "step", 10, loss=4, **quick),
            event(1, "eval", 10, loss=4.5, accuracy=0.5),
            event(2, "step", 20, loss=99, **quick),
            event(2, "checkpoint", 10, digest="aa"),
            event(2, "eval", 20, loss=99, accuracy=0),
            event(3, "stall_warning", 20, workers=["w2"], detail="slice 1"),
            event(4, "worker_evicted", worker="w2", reason="stalled", detail="too slow"),
            event(4, "resumed", 10),
            event(5, "worker_joined", worker="w2"),
            event(6, "step", 20, loss=3, **slow),
            event(7, "checkpoint_failed", 20, cause="disk full"),
            event(7, "worker_left", worker="w10"),
            event(8, "step", 30, loss=2, **slow),
            event(8, "eval", 30, loss=2.5, accuracy=0.75),
            event(8, "checkpoint", 30, digest="bb"),
            event(8, "run_finished", 30, digest="bb"),
        ],
    )

    assert page.text("state") == "finished"
    assert page.text("dates") == "2027-01-15 08:00:00 to 2027-01-15 08:00:08 UTC"
    assert page.tile("steps") == ["Steps", "30", "2 checkpoints"]
    assert page.tile("duration") == ["Running time", "8 s", ""]
    assert page.tile("evaluation") == ["Final evaluation", "0.75 accuracy", "loss 2.5"]
    assert page.tile("faults")[1:] == ["2", "1 eviction, 1 failed save, also 1 stall warning"]
    assert page.tile("rollbacks")[1:] == ["1", "10 steps undone"]
    assert page.tile("digest")[1:] == ["bb", "at step 30"]

    assert page.values("loss", "line training") == [
        pytest.approx(point, abs=0.02) for point in [(10, 4), (20, 3), (30, 2)]
    ]
    assert page.dots("loss", "evaluation") == ["step 10: 4.5", "step 30: 2.5"]
    assert page.dots("metric-0", "evaluation") == ["step 10: 0.5", "step 30: 0.75"]
    assert page.legend("throughput")[0] == "mean 5, median 5"
    assert page.values("throughput", "line training") == [
        pytest.approx(point, abs=0.05)
        for point in [(0, 10), (2, 10), (2, 0), (4, 0), (4, 5), (8, 5)]
    ]
    assert page.legend("step-time") == [
        "pull 10 ms (7%)",
        "compute 60 ms (40%)",
        "push 20 ms (13%)",
        "barrier 60 ms (40%)",
    ]
    assert list(page.lanes()) == ["run", "shard 0", "w2", "w10"]
    assert page.lanes()["w2"] == [
        "joined at 0 s, step 0",
        "joined at 5 s, step 10",
        "stall warning at 3 s, step 20",
        "evicted or lost at 4 s, step 20",
    ]
    assert "rollback at 4 s, step 10" in page.lanes()["run"]
    assert page.rows() == [
        ("0 s", "0", "Started", "", ""),
        ("3 s", "20", "Stalled", "w2", "slice 1"),
        ("4 s", "20", "Evicted", "w2", "stalled: too slow"),
        ("4 s", "10", "Rolled back", "", "from step 20"),
        ("7 s", "20", "Save failed", "", "disk full"),
        ("7 s", "20", "Left", "w10", ""),
        ("8 s", "30", "Finished", "", ""),
    ]


def test_the_time_between_resumes_is_left_out(tmp_path):
    day = 86400
    page = draw(
        tmp_path,
        [
            event(0, "run_started", 0),
            event(10, "step", 10, loss=5),
            event(10, "eval", 10, loss=9),
            event(10, "run_stopped", 10, digest="aa"),
            event(day + 10, "run_started", 10),
            event(day + 10, "resumed", 10),
            event(day + 10, "eval", 10, loss=6),
            event(day + 20, "step", 20, loss=4),
            event(day + 20, "checkpoint", 20, digest="damaged"),
            # Shard 0 is killed, and back in 5 s. Then the host is down for two days.
            event(day + 25, "run_started", 20),
            event(day + 25, "resumed", 20),
            event(day + 30, "step", 30, loss=3),
            event(3 * day + 30, "run_started", 10),
            event(3 * day + 30, "resumed", 10),
            event(3 * day + 40, "step", 15, loss=4.5),
        ],
    )

    assert page.text("state") == "unfinished"
    assert page.tile("steps")[1] == "15"
    assert page.tile("duration")[1:] == ["40 s", "3 d left out"]
    assert page.tile("faults")[1:] == ["2", "2 coordinator restarts"]
    assert page.tile("rollbacks")[1:] == ["2", "20 steps undone"]
    assert page.tile("digest")[1:] == ["aa", "at step 10"]
    assert page.tile("evaluation")[:2] == ["Evaluation at step 10", "6 loss"]
    assert page.dots("loss", "training") == ["step 10: 5", "step 15: 4.5"]
    assert page.dots("loss", "evaluation") == ["step 10: 6"]
    assert "does not time" in page.text("step-time")


@pytest.mark.parametrize("jump, notice", [(-7200, "Clock went back"), (7200, "Silence")])
def test_a_clock_jump_changes_no_speed(tmp_path, jump, notice):
    steps = [event(i + jump * (i > 5), "step", i * 10, loss=1) for i in range(1, 12)]
    page = draw(tmp_path, [event(0, "run_started", 0), *steps])

    assert page.tile("duration")[1] == "10 s"
    assert page.legend("throughput")[0] == "mean 10, median 10"
    assert [row[2] for row in page.rows()] == ["Started", notice]


def test_a_slow_run_is_not_taken_for_a_paused_one(tmp_path):
    steps = [event(i * 7200, "step", i, loss=1) for i in range(1, 6)]
    page = draw(tmp_path, [event(0, "run_started", 0), *steps])

    assert page.tile("duration")[1:] == ["10 h", ""]


def test_an_empty_log_and_a_run_that_failed_at_once_have_pages(tmp_path):
    assert draw(tmp_path, []).text("state") == "empty"

    page = draw(tmp_path, [event(0, "run_failed", cause="no data\nat all")])
    assert page.text("state") == "failed"
    assert page["cause"].findtext("p") == "no data\nat all"
    assert page["digest"] is None


def test_lines_that_are_not_events_are_counted_and_skipped(tmp_path):
    bad = [
        event(1, "step", 7, loss=7)[:-9],
        "\0\0\0",
        "[1, 2]",
        "[" * 2_000_000,
        '{"time": "noon", "event": "step", "step": 7}',
        event(1e300, "step", 7),
        event(1, "resumed", -1),
        event(1, "shard_lost"),
    ]
    lines = [
        event(0, "run_started", 0),
        event(1, "step", 1, loss=2, extra={"loss": 50}),
        *bad,
        event(1, "from_the_future", 9),
        event(2, "step", 2, loss=None, pull_ms=None),
        event(3, "step", 3, loss=1),
        event(3, "eval", 3, loss=None),
        event(4, "step", 4, loss=7)[:-1],
    ]
    (tmp_path / "events.jsonl").write_text("\n".join(lines))
    page = draw(tmp_path)

    assert page.tile("steps")[1] == "3"
    assert page.dots("loss", "training") == ["step 1: 2", "step 3: 1"]
    assert page.legend("loss") == ["training 1", "evaluation NaN", "2 not finite"]
    assert "9 lines that could not be read, first at line 3" in page.text("footer")
    assert "1 unknown event" in page.text("footer")


@pytest.mark.parametrize(
    "losses", [(0, 0), (-3, -3), (1e308, -1e308), (5e-324, 1e-320), (1e-30, 1e30), (1, 1 + 1e-15)]
)
def test_any_loss_gets_an_axis(tmp_path, losses):
    page = draw(tmp_path, [event(0, "step", 2**53 - 1 + i, loss=v) for i, v in enumerate(losses)])

    labels = [label.text for label in page["loss"].findall(".//text[@class='y']")]
    assert 2 <= len(labels) == len(set(labels)) <= 10


def test_a_failure_leaves_the_file_as_it_was(tmp_path):
    out, log = tmp_path / "report.html", tmp_path / "events.jsonl"
    out.write_text("before")

    def refusal(*arguments, status=2, **options):
        result = call("pawl", "report", *arguments, **options)
        assert result.returncode == status
        assert out.read_text() == "before"
        assert set(tmp_path.iterdir()) <= {out, log}
        return result.stderr

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    assert f"cannot read {log}" in refusal(tmp_path, "--out", out)
    log.write_text(event(0, "run_started", 0))
    assert "takes one run folder and --out" in refusal(tmp_path)
    assert "would replace the events" in refusal(tmp_path, "--out", log)
    assert "cannot write" in refusal(tmp_path, "--out", tmp_path / "missing" / "report.html")
    assert "cannot write" in refusal(tmp_path, "--out", out, status=1, preexec_fn=fill_the_disk)


@pytest.mark.parametrize("reader", ["python", "chromium"])
def test_hostile_names_stay_text(tmp_path, reader):
    folder = tmp_path / HOSTILE.replace("/", "")
    page = draw(
        folder,
        [
            event(0, "run_started", 0),
            event(0, "worker_joined", worker=HOSTILE),
            *(event(i, "step", i, loss=1, **{HOSTILE[:50]: i}) for i in (1, 2)),
            event(2, "eval", 2, **{HOSTILE[:50]: 1, HOSTILE[:51]: 2}),
            event(2, "checkpoint", 2, digest=HOSTILE[:50]),
            event(3, "stall_warning", 2, workers=[HOSTILE], detail=HOSTILE),
            event(4, "worker_evicted", worker=HOSTILE, reason=HOSTILE, detail="\0"),
            event(5, "run_failed", cause=HOSTILE),
        ],
    )
    if reader == "chromium":
        console, page = render(folder / "report.html")
        assert console == []

    assert not {"img", "script"} & {part.tag for part in page.root.iter()}
    assert page.root.findtext(".//h1") == folder.name
    assert str(tmp_path) not in page.source
    assert list(page.lanes()) == ["run", HOSTILE]
    assert page["cause"].findtext("p") == HOSTILE
    assert page.tile("digest")[1] == HOSTILE[:50]
    assert page.tile("evaluation")[1:] == [f"1 {HOSTILE[:50]}", f"{HOSTILE[:51]} 2"]
    assert page["metric-0"].find("svg").get("aria-label") == f"{HOSTILE[:50]} by step"
    assert [row[3:] for row in page.rows()[1:3]] == [(HOSTILE, HOSTILE), (HOSTILE, f"{HOSTILE}: ␀")]


def test_the_console_would_show_an_error(tmp_path):
    broken = tmp_path / "broken.html"
    broken.write_text('<svg><path d="M0 nan"/></svg>')

    assert "Expected number" in "".join(render(broken)[0])


def test_a_real_run_with_a_killed_worker(new_run):
    run = new_run(every_steps=4)
    before, at_fault, after = run.hold(5), run.hold(6), run.hold(7)
    run.start()
    run.wait_for("checkpoint", step=4)
    victim = run.let_one_push(before)
    at_fault.wait(2)
    run.wait_for("step", step=6)
    live = draw(run.dir)
    assert (live.text("state"), live.tile("steps")[1]) == ("unfinished", "6")

    kill(victim)
    run.wait_for("resumed")
    at_fault.release()
    run.wait_for("worker_joined", count=3)
    after.release()
    digest = run.finish()
    page = draw(run.dir)

    assert page.text("state") == "finished"
    assert page.tile("digest")[1:] == [digest, "at step 12"]
    assert page.tile("faults")[1:] == ["1", "1 eviction"]
    assert page.tile("rollbacks")[1:] == ["1", "2 steps undone"]
    losses = {step.step: step.loss for step in run.events("step")}
    assert page.dots("loss", "training") == [f"step {s}: {v:.4g}" for s, v in losses.items()]
    assert len(page.lanes()) == 5
    marks = [mark.split(" at ")[0] for mark in page.lanes()[run.name_of(victim)]]
    assert marks == ["joined", "joined", "evicted or lost"]
    assert "Skipped" not in page.text("footer")


def long_log(steps):
    """300 workers, 2,000 evictions, one spike in the loss and one slow step."""
    yield event(0, "run_started", 0)
    yield from (event(0, "worker_joined", worker=f"worker-{i}") for i in range(300))
    for step in range(1, steps + 1):
        seconds = step / 100 + (step > steps // 3)
        loss = 9 if step == steps // 2 + 1 else 1 + step % 7 / 10
        yield (
            f'{{"time":{EPOCH + seconds:.2f},"event":"step","step":{step},"loss":{loss:.1f},'
            '"pull_ms":1,"compute_ms":6,"push_ms":2,"barrier_ms":1}'
        )
        if step % (steps // 2000) == 0:
            worker = f"worker-{step // (steps // 2000) % 300}"
            yield event(seconds, "worker_evicted", worker=worker, reason="heartbeat")
            yield event(seconds, "worker_joined", worker=worker)
    yield event(seconds, "run_finished", steps, digest="aa")


def test_a_million_steps_make_a_small_page_that_hides_no_spike(tmp_path):
    steps = 20_000 if SANITIZED else 1_000_000
    page = draw(tmp_path, long_log(steps))
    (tmp_path / "events.jsonl").unlink()

    assert len(page.source) < 600_000
    assert page.tile("steps")[1] == f"{steps:,}"
    assert page.tile("faults")[1] == "2,000"
    assert len(page.lanes()) == 301
    spike = max(page.values("loss", "band training"), key=lambda point: point[1])
    assert spike == pytest.approx((steps / 2, 9), rel=0.005)
    assert min(rate for _, rate in page.values("throughput", "line pale training")) < 2
    assert page.rows()[150] == ("1,702 more in events.jsonl",)
    assert page.rows()[-1][2] == "Finished"

    console, shown = render(tmp_path / "report.html")
    assert console == []
    assert shown.tile("steps") == page.tile("steps")


def test_thousands_of_names_share_a_lane(tmp_path):
    page = draw(tmp_path, [event(i, "worker_joined", worker=f"w{i}") for i in range(3000)])

    assert list(page.lanes())[-2:] == ["w509", "2,490 more"]
