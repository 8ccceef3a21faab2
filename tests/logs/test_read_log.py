import gzip
import math
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from helpers import found

from offline_bandit_env import read_log
from offline_bandit_env.logs import cells, tables

EVENTS = {"süd": (2, 601.25), "west": (1, -4.0)}
CLICKS = {"A": (3000, 0.05), "B": (1500, 0.04)}


@pytest.mark.parametrize(
    "text",
    [
        "arm,reward\nsüd,1200.5\nwest,-4\nsüd,2\n",
        "arm,reward\rsüd,1200.5\rwest,-4\rsüd,2",
        "Revenue|Variant\n1200.5| süd\n-4|west\n2|su\u0308d \n",
        'Spring test, first week\nExported:,2026-04-01,\n\nDate,Group,Sales (USD)\nx,süd,"$1,200.50"\n'
        "x,west,($4.00)\n,,\nx,süd,$2\n",
        "sep=;\r\nDatum;Variant;Umsatz\r\n1;süd;1.200,5\r\n1;west;-4\r\n\r\n1;süd;2\r\n",
        "arm\treward\nsüd\t1\u202f200,5 €\nwest\t\u22124\nsüd\t2e0\n",
        ",user_id,arm,reward\n0,7,süd,1200.5\n1,8,west,-4\n,user_id,arm,reward\n0,9,süd,2\n",
    ],
)
def test_events_as_people_save_them(read, text):
    assert found(read(text)) == EVENTS


@pytest.mark.parametrize("text", ["A,3.000E+03,150\nB,1.500E+03,60", 'A,"3,000E+03",150\nB,"1,500E+03",60'])
def test_the_mark_before_an_exponent_is_decimal(read, text):
    assert found(read(f"arm,impressions,clicks\n{text}")) == CLICKS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_encodings_of_excel(read, encoding):
    assert found(read("arm;reward\nsüd;1200,5\nwest;-4\nsüd;2\n", encoding)) == EVENTS


@pytest.mark.parametrize(
    "text",
    [
        'Day,Variant,Views,Clicks\n1,A,"2,000",100\n1,B,"1,500",60\n2,A,"1,000",50\nTotal,,"4,500",210\n',
        "Day;Variant;Views;Clicks\n1;A;2.000;100\n1;B;1.500;60\n2;A;1.000;50\nTotal;A;3.000;150\n",
        "variant,total_users,n_conversions,conversion_rate\nA,3000,150,5%\nB,1500,60,4%\nGrand Total,4500,210,4.7%\n",
        "variant,visitors,CTR\nA,3000,5.0%\nB,1500,4.0%\n",
        "variant,visitors,CTR (%)\nA,3000,5\nB,1500,4\n",
        "variant,converted,count\nA,False,2850\nA,True,150\nB,False,1440\nB,True,60\n",
        "Variant,Device,Views,Clicks\nA,x,2000,100\nA,y,1000,50\nA Total,,3000,150\nB,x,1500,60\nB Total,,1500,60\n",
        "segment,variant,views,clicks\nAll,A,3000,150\nAll,B,1500,60\n",
        "arm,n,mean_conversion\nA,3000,0.05\nB,1500,0.04\n",
    ],
)
def test_totals_and_rates(read, text):
    log = read(text)
    assert found(log) == CLICKS
    assert log.binary


def test_summaries_pool_their_spread_as_the_raw_rewards_would(read):
    log = read("arm,count,mean,std\nA,3,2,1\nA,2,6,1.4142135623731\nB,0,,\n")  # 1, 2, 3 and 5, 7
    assert found(log) == {"A": (5, 3.6), "B": (0, 0)}
    assert log.sds[0] == log.noise_sd == pytest.approx(np.std([1, 2, 3, 5, 7], ddof=1))
    assert not log.binary


def test_arm_names_stay_text(read):
    log = read("group,converted\nnull,yes\n01,TRUE\n1,no\n1.0,False\nNA,1\ntotal,0\ntotal,1\n")
    assert found(log) == {"null": (1, 1), "01": (1, 1), "1": (1, 0), "1.0": (1, 0), "NA": (1, 1), "total": (2, 0.5)}


def test_frames_parquet_and_excel(tmp_path):
    frame = pl.DataFrame({"variant": ["süd", "west", "süd"], "revenue": [1200.5, -4, 2]})
    frame.write_parquet(tmp_path / "log.parquet")
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "Read me")
        sheet = book.add_worksheet("Data")
        for row, values in enumerate([["Spring test"], [], frame.columns, *frame.rows()], start=1):
            sheet.write_row(row, 1, values)
    pandas = pd.DataFrame(frame.to_dict(as_series=False))
    for source in (frame, frame.lazy(), pandas, pandas.set_index("variant"), *tmp_path.iterdir()):
        assert found(read_log(source)) == EVENTS
    assert read_log(pd.DataFrame({"arm": [7.0, 8.0], "clicked": [True, False]})).arms == ("7", "8")


def test_json_lines_and_packed_files(tmp_path, monkeypatch):
    frame = pl.DataFrame({"variant": ["süd", "west", "süd"], "revenue": [1200.5, -4, 2]})
    frame.write_ndjson(tmp_path / "log.jsonl")
    (tmp_path / "log.jsonl.gz").write_bytes(gzip.compress(frame.write_ndjson().encode()))
    packed = tmp_path / "log.csv.gz"
    packed.write_bytes(gzip.compress(frame.write_csv(separator=";").encode("cp1252")))
    assert [found(read_log(path)) for path in tmp_path.iterdir()] == [EVENTS] * 3
    with monkeypatch.context() as patch:
        patch.setattr(tables, "MAX_UNPACKED_BYTES", 10)
        with pytest.raises(ValueError, match="unpacks to more than the limit"):
            read_log(packed)
    packed.write_bytes(packed.read_bytes()[:30])
    with pytest.raises(ValueError, match="cannot be read: Compressed file ended"):
        read_log(packed)


def test_files_of_other_kinds_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("log.csv", "arm,reward\nA,1\n")
    (tmp_path / "log.json").write_text('[\n  {"arm": "A", "reward": 1}\n]')
    (tmp_path / "log.xlsx").write_text("arm,reward\nA,1\n")
    for suffix, cause in {"zip": "unpack it", "json": r"needs the ending \.jsonl", "xlsx": "cannot be read"}.items():
        with pytest.raises(ValueError, match=cause):
            read_log(tmp_path / f"log.{suffix}")


def test_an_excel_number_keeps_its_digits(tmp_path):
    pl.DataFrame({"arm": ["007", "b"], "reward": [1.4e-10, 0.1234567890123]}).write_excel(tmp_path / "log.xlsx")
    log = read_log(tmp_path / "log.xlsx")
    assert (log.arms, log.means.tolist()) == (("007", "b"), [1.4e-10, 0.1234567890123])


@pytest.mark.parametrize(("text", "reward"), [("arm,no,yes\nA,0,1\n", "yes"), ("arm,2025,2026\nA,0,1\n", "2026")])
def test_a_heading_may_look_like_a_value(read, text, reward):
    assert found(read(text, reward=reward)) == {"A": (1, 1)}


def test_two_sheets_need_a_choice(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as book:
        for name in ("Q1", "Q2"):
            pl.DataFrame({"arm": [name], "reward": [1]}).write_excel(book, name)
    with pytest.raises(ValueError, match=r"Q1, Q2\. Pick one with --sheet"):
        read_log(tmp_path / "log.xlsx")
    assert read_log(tmp_path / "log.xlsx", sheet="Q2").arms == ("Q2",)


def test_other_times_after_thousands_of_iso_ones_get_their_days(read):
    times = ["2026-03-01T23:59:00Z"] * 2500 + ["2026-03-02 00:01", "1772409660", "2026-03-02 9:05 PM", "2026-03-03"]
    log = read("time,arm,reward\n" + "".join(f"{time},a,1\n{time},b,0\n" for time in times), period="time")
    assert log.periods == ("2026-03-01", "2026-03-02", "2026-03-03")
    assert log.period_counts[:, 0].tolist() == [2500, 3, 1]


def test_timestamps_become_days_in_order(read):
    log = read("at,arm,click\n2026-03-10T09:00:00Z,A,1\n2026-03-09 23:10,B,0\n2026-03-10 11:00,A,0\n", period="at")
    assert log.periods == ("2026-03-09", "2026-03-10")
    assert (log.period_counts.tolist(), log.period_totals.tolist()) == ([[0, 1], [2, 0]], [[0, 0], [1, 0]])


@pytest.mark.parametrize(
    ("first", "late", "value"), [("1", "2.5", 2.5), ("0.5", '"1,000.5"', 1000.5), ("yes", "no", 0)]
)
def test_a_long_streamed_file_whose_last_row_differs(read, monkeypatch, first, late, value):
    monkeypatch.setattr(tables, "MAX_DECODED_BYTES", 0)
    text = "\ufeffarm,reward\r\n" + f"A,{first}\r\n" * 3000 + f"A,\r\nB,{late}\r\n"
    with pytest.warns(UserWarning, match="1 row, line 3,002, has no reward"):
        assert found(read(text)) == {"A": (3000, 0.5 if first == "0.5" else 1), "B": (1, value)}
    with pytest.raises(ValueError, match=r"line 3,004.*'oops'"):
        read(text + "B,oops\n")


@pytest.mark.parametrize(
    ("labels", "periods"),
    [
        (["1767311999", "1767225600000", "1767312000"], ("2026-01-01", "2026-01-02")),
        (["01/03/2026", "02/03/2026", "28/02/2026"], ("28/02/2026", "01/03/2026", "02/03/2026")),
        (["1/5/2026", "2/2/2026", "1/12/2026"], ("1/5/2026", "1/12/2026", "2/2/2026")),
        (["10", "9"], ("9", "10")),
        (["1.5", "0.5", "1.0", "-1"], ("-1", "0.5", "1.0", "1.5")),
        (["2 Feb 2026", "30 Jan 2026"], ("30 Jan 2026", "2 Feb 2026")),
        (["1/2/26", "12/31/25"], ("12/31/25", "1/2/26")),
        (["Jan", "Feb"], ("Jan", "Feb")),
    ],
)
def test_periods_are_put_in_time_order(read, labels, periods):
    assert read("when,arm,click\n" + "".join(f"{cell},A,1\n" for cell in labels), period="when").periods == periods


def test_a_log_that_is_read_already_takes_no_more_options(read):
    with pytest.raises(ValueError, match="read already"):
        read_log(read("week,arm,reward\n1,A,1\n"), period="week")


def test_an_unknown_option_is_refused_with_the_nearest(read):
    with pytest.raises(TypeError, match="did you mean 'reward'"):
        read("arm,reward\nA,1\n", rewrad="reward")


def test_a_header_alone_is_an_empty_log(read):
    log = read("arm,reward\n")
    assert (log.arms, len(log.counts), math.isnan(log.noise_sd)) == ((), 0, True)


@pytest.mark.parametrize(
    ("text", "cause", "options", "expected"),
    [
        ("arm,clicks,orders\nA,1,0\n", "'clicks', 'orders'. Pick one with --reward", {"reward": "Orders"}, (1, 0)),
        ("city,colour,reward\nX,A,1\n", "'city', 'colour'. Pick one with --arm", {"arm": "colour"}, (1, 1)),
        (
            "arm,n,leads,bounce_rate\nA,10,2,0.6\n",
            "'bounce_rate', 'leads'",
            {"reward": "leads", "reward_is": "total"},
            (10, 0.2),
        ),
        ("arm,day_7_retained,age\nA,1,30\n", "'age', 'day_7_retained'", {"reward": "day_7_retained"}, (1, 1)),
        ("age_group,model,clicked\nold,A,1\n", "'age_group', 'model'", {"arm": "model"}, (1, 1)),
        ("arm,n,CTR (%)\nA,1000,0.5\n", "--reward-is percent", {"reward_is": "percent"}, (1000, 0.005)),
        ("arm,heads,total_revenue\nA,10,25.5\n", r"--count \('heads'\)", {"count": "heads"}, (10, 2.55)),
        ("arm,font_size,revenue\nA,12,3\nA,14,5\n", "--count none", {"count": "none"}, (2, 4)),
        ("arm,reach,clicks\nA,100,5\n", r"--count \('reach'\)", {"count": "reach"}, (100, 0.05)),
        ("arm,sessions,converted\nA,3,1\nA,5,0\n", "--count none", {"count": "none"}, (2, 0.5)),
        ("arm,n,reward\nA,100,5\n", "--reward-is total or", {"reward_is": "total"}, (100, 0.05)),
        ("arm,n,score\nA,100,0.4\n", "--reward-is mean", {"reward_is": "mean"}, (100, 0.4)),
        ("Sorte,Umsatz\nA,3\n", "'Sorte', 'Umsatz'. Pick one with --arm", {"arm": "Sorte"}, (1, 3)),
        ("arm,land,umsatz\nA,DE,3\n", "'land', 'umsatz'. Pick one with --reward", {"reward": "umsatz"}, (1, 3)),
        ("arm,count,reward\nA,10,25.5\n", "--reward-is", {"reward_is": "total"}, (10, 2.55)),
        ('arm,reward\nA,"1,250"\n', "line 2.*--decimal", {"decimal": ","}, (1, 1.25)),
        ("arm;reward\nA;1.250\n", "line 2.*--decimal", {"decimal": ","}, (1, 1250)),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, text, cause, options, expected):
    with pytest.raises(ValueError, match=cause):
        read(text)
    assert found(read(text, **options)) == {"A": expected}


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("arm,reward\nA,0\nA,N/A\nA,\n", "2 rows, from line 3 on, have no reward"),
        ("arm,reward\nA,1\n,5\n", "line 3, has no arm"),
        ("arm,reward\nA,1\nTotal,1\n", "line 3, has a total"),
        ("arm,reward\nA,1\na,1\n", "'A' and 'a' are read as different arms"),
        ("arm,users,revenue\nA,100,5.2\n", "read as each row's total"),
        ("arm,device,views,clicks\nA,x,10,2\nA,y,10,2\nA,All,20,4\n", "line 4, has a label such as All"),
    ],
)
def test_nothing_is_dropped_or_guessed_in_silence(read, text, warning):
    with pytest.warns(UserWarning, match=warning):
        read(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("arm,reward\nA,1\n\nA,much\n", r"log \[1\].csv, line 4: the column 'reward' needs a number; found 'much'"),
        ("arm,reward\nA,1,5\n", "line 2: has more cells than the header"),
        ("arm;reward\nA;1,5\nA;2,5\nA;3.75\n", "line 4.*'3.75'"),
        ("arm,reward\nA,inf\n", "line 2"),
        ("arm,reward\nA,\nB,\n", "every row has no reward"),
        ("arm,views,clicks\nA,-5,1\n", "line 2: the count must be"),
        ("arm,views,clicks\nA,0,1\n", "a count of 0"),
        ("arm,reward,reward\nA,1,2\n", "'reward', 'reward'"),
        ("A,1\nB,0\n", "no header"),
        ("A,yes\nB,no\n", "no header"),
        ("day,arm,cumulative_views,cumulative_clicks\n1,A,10,2\n2,A,20,4\n", "running totals"),
        ("arm,successes,failures\nA,600,400\nB,700,30\n", "one event, or many"),
        ("arm,views,clicks\nA,50,-1\n", "line 2: 'clicks' cannot be negative"),
        ("<!DOCTYPE html>\n<p>Sign in, please</p>", "is a web page"),
        ("north,south\n0.5,1\n2,0\n", "each column looks like an arm.*'arm,reward'"),
        ("date,variant_a,variant_b\n2026-01-01,0,1\n", "each column looks like an arm"),
        ("arm,paid_at\nA,1767311999000\nB,\n", "'paid_at' holds times"),
        ("arm,converted\nA,1767311999\nB,0\n", "'converted' holds times"),
        ("arm,purchase_date\nA,46023\nB,\n", "holds times"),
        ("", "empty"),
        ('arm,reward\n"A,1\nB,2\n', r"log \[1\].csv"),
    ],
)
def test_bad_files_are_refused_with_the_place(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_undecodable_names_are_not_merged(read):
    with pytest.raises(ValueError, match="save it as UTF-8"):
        read("arm,reward\n、,1\n。,0\n", "shift_jis")


def test_limits(read, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="more arms than the limit of 10,000"):
        read("arm,reward\n" + "".join(f"user{row},1\n" for row in range(10_001)))
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="the limit is 4,000 MB"):
        read_log(tmp_path / "huge.csv")
    monkeypatch.setattr(cells, "MAX_TABLE_ROWS", 2)
    with pytest.raises(ValueError, match="more rows than the limit"):
        read("arm,reward\nA,1\nA,1\nA,1\n")


def test_a_table_that_is_no_log_is_read_as_it_was_saved(tmp_path):
    path = tmp_path / "flats.csv"
    path.write_bytes(
        "Mieten 2026;;\r\nStadt;Fläche;Miete\r\nKöln;54,5;1.200 €\r\n;;\r\nBonn;;980 €\r\n".encode("cp1252")
    )
    with tables.open_table(path, ["Stadt"]) as table:
        city, *measures = table.columns
        rows = table.numbers(table.cells([city, *measures]), {key: key for key in measures})
    assert list(table.columns.values()) == ["Stadt", "Fläche", "Miete"]
    assert rows.rows() == [(3, "Köln", 54.5, 1200), (5, "Bonn", None, 980)]
