import io
import urllib.parse

import pytest
from PIL import Image

from haarvest.studio.api import MAX_UPLOAD_SIZE
from tests.studio.client import serve_directory


def test_server_listens_on_loopback_with_a_new_token_per_run(client, photo_directory):
    assert client.server.listener.getsockname()[0] == "127.0.0.1"
    with serve_directory(photo_directory, "other") as other:
        other_prefix = urllib.parse.urlsplit(other.url).path
        assert other.send_request(other_prefix).status == 200
        assert client.send_request(other_prefix).status == 403


def test_every_path_requires_the_token(client):
    for path in ("", "main.js", "api/status", "api/images", "api/images/0/jpeg"):
        assert client.send_request(path).status == 200
        for prefix in ("/", "/wrong/", "/%C3%A9/", "//"):
            assert client.send_request(prefix + path).status == 403


def test_launch_url_redirects_once(client):
    path = urllib.parse.urlsplit(client.server.launch_url).path
    assert client.url.endswith(client.send_request(path).headers["Location"])
    assert client.send_request(path).status == 403


def test_foreign_host_or_origin_changes_nothing(client):
    body = '[{"index": 0, "is_complete": true}]'
    for headers in (
        {"Host": "example.test"},
        {"Host": "127.0.0.1.example.test"},
        {"Origin": "http://example.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert client.send_request("api/edits", "POST", body, headers).status == 403
    assert client.call_api("status")["complete_count"] == 0
    own_headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert client.send_request("api/edits", "POST", body, own_headers).status == 200


def test_page_forbids_foreign_resources_and_framing(client):
    policy = client.send_request("").headers["Content-Security-Policy"]
    assert "default-src 'self'" in policy
    assert "frame-ancestors 'none'" in policy


def test_paths_outside_the_static_directory_and_bad_indices_are_refused(client):
    for path in ("../api.py", "%2e%2e/api.py", "..%2fapi.py", "docs", "openapi.json"):
        assert client.send_request(path).status == 404
    for index in (-1, 24):
        assert client.send_request(f"api/images/{index}/jpeg").status == 400


def test_links_that_leave_the_directory_are_not_served(photo_directory, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    Image.new("RGB", (8, 8)).save(outside / "private.jpg")
    (photo_directory / "file_link.jpg").symlink_to(outside / "private.jpg")
    (photo_directory / "directory_link").symlink_to(outside, target_is_directory=True)
    (photo_directory / "inside_link.jpg").symlink_to(photo_directory / "garden_001.jpg")
    with serve_directory(photo_directory) as client:
        assert [name for name in client.call_api("images") if "link" in name] == ["inside_link.jpg"]
        assert "file_link.jpg: skipped" in client.call_api("status")["problems"]

        (photo_directory / "garden_000.jpg").unlink()
        (photo_directory / "garden_000.jpg").symlink_to(outside / "private.jpg")
        for route in ("jpeg", "labels", "crop?x=0&y=0&side=8&output_side=8"):
            response = client.send_request(f"api/images/0/{route}")
            assert (response.status, b"outside the directory" in response.body) == (400, True)


@pytest.mark.parametrize("route", ["detections", "jpeg", "edits"])
def test_large_upload_is_refused_before_it_is_sent(client, route):
    response = client.send_request(f"api/{route}", "POST", headers={"Content-Length": str(MAX_UPLOAD_SIZE + 1)})
    assert response.status == 413


def test_upload_in_another_format_is_refused(client):
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8)).save(buffer, "EPS")
    for body, reason in [(buffer.getvalue(), b"EPS format"), (b"text", b"not a supported image"), (b"", b"is empty")]:
        for route in ("detections", "jpeg"):
            response = client.send_request(f"api/{route}", "POST", body)
            assert (response.status, reason in response.body) == (400, True)


def test_token_of_an_earlier_run_can_only_save_edits(photo_directory):
    with serve_directory(photo_directory) as earlier:
        token = urllib.parse.urlsplit(earlier.url).path.strip("/")
    with serve_directory(photo_directory) as client:
        assert token not in client.url
        assert token not in (photo_directory / "haarvest-studio/object/.runs").read_text()
        earlier.label_images([[[0, 0, 9, 9]]])
        assert client.call_api("status")["object_count"] == 1
        for path in ("", "api/status", "api/images/0/jpeg", "api/edits/../status"):
            assert earlier.send_request(path).status == 403
        assert client.send_request("/wrong/api/edits", "POST", "[]").status == 403
