"""The specification is complete and matches the responses, and its page works offline."""

import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import checks
from server_fixtures import create_taught_model, serve

CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(create_taught_model(tmp_path_factory.mktemp("model"))) as server:
        yield server


def test_docs_page_serves_all_its_assets(server):
    links = re.findall(r'(?:href|src)="([^"]+)"', server.http.get("/docs").text)
    assert len(links) >= 2
    assert all(link.startswith("/docs/") and server.http.get(link).is_success for link in links)


def test_every_operation_is_described(server):
    spec = server.http.get("/openapi.json").json()
    operations = [entry for methods in spec["paths"].values() for entry in methods.values()]
    assert all(operation.get("description") and operation["tags"] for operation in operations)
    assert len({operation["operationId"] for operation in operations}) == len(operations)
    form = spec["paths"]["/v1/classify"]["post"]["requestBody"]["content"]["multipart/form-data"]
    fields = "depth image mask calibration depth_encoding depth_scale fx fy cx cy box image_kind"
    assert list(form["schema"]["properties"]) == fields.split()
    assert form["schema"]["required"] == ["depth"]


def test_generated_requests_get_documented_responses(server):
    schema = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
    schema.validate()
    for operation in schema.get_all_operations():

        @settings(max_examples=4, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(operation.ok().as_strategy())
        def check(case):
            case.call_and_validate(checks=CHECKS)

        check()
