"""Markup and spreadsheet formulas in file names and labels stay text in CSV, XML and HTML."""

import csv
import io
import sys
from pathlib import Path

import pytest
from lxml import etree, html

from haarvest import Cascade, read_image
from tests.cli.commands import run_command
from tests.evaluation.examples import write_portraits
from tests.video.clips import encode_clip

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows refuses these file names")

TEXT = "=1+1,\"'><marquee onstart=x>]]>--><!--&amp;{{7}}$x^$"
IMAGE, MODEL = f"{TEXT}.png", f"{TEXT}.json"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch, portrait_path):
    monkeypatch.chdir(tmp_path)
    write_portraits(Path(), portrait_path, TEXT, IMAGE)
    Cascade.load("face").replace(label=TEXT).save(MODEL)


def read_csv_rows(*arguments):
    return list(csv.DictReader(io.StringIO(run_command(*arguments, "-m", MODEL, "--format", "csv").stdout)))


def read_report_text(*arguments):
    assert run_command(*arguments, "--report", "report.html").status == 0
    page = html.fromstring(Path("report.html").read_bytes())
    assert not page.xpath("//marquee | //@onstart | //comment()[contains(., '{{7}}')]")
    return page.text_content()


@pytest.mark.parametrize("command", [["detect"], ["skin", "-o", "skin"]])
def test_csv_of_images(command):
    found, missing = read_csv_rows(*command, IMAGE, "@missing.png")
    assert (found["image"], found.get("label", f"'{TEXT}")) == (f"'{IMAGE}", f"'{TEXT}")
    assert (missing["image"], missing["error"][:11]) == ("'@missing.png", "cannot read")


def test_csv_of_tracks():
    encode_clip("clip.mkv", [read_image(IMAGE)] * 3)
    assert {row["label"] for row in read_csv_rows("track", "clip.mkv")} - {""} == {f"'{TEXT}"}


def test_voc_xml():
    run_command("detect", IMAGE, "-m", MODEL, "--format", "voc", "-o", "voc")
    root = etree.fromstring(Path("voc", f"{TEXT}.xml").read_bytes())
    assert (root.findtext("filename"), root.findtext("object/name")) == (IMAGE, TEXT)


def test_model_xml(stock_directory):
    run_command("convert", stock_directory / "haarcascade_russian_plate_number.xml", "model.xml", "--label", TEXT)
    assert not etree.parse("model.xml").xpath("//marquee")
    assert Cascade.load("model.xml").label == TEXT


def test_evaluation_report():
    Path("truth.json").rename(truth := f"{TEXT} truth.json")
    text = read_report_text("evaluate", truth, "-m", MODEL, "-m", "face", "--min-iou", 0.99)
    assert truth in text and IMAGE in text


def test_inspection_report():
    assert f"{MODEL} on {IMAGE}" in read_report_text("inspect", MODEL, "--image", IMAGE)
