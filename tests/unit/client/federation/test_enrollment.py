import httpx
import pytest

from fedmask_client.federation.enrollment_requests import describe_rejection


@pytest.mark.parametrize("body", ["<html>Forbidden</html>", "{}", "[]"])
def test_rejection_without_a_detail_is_described_by_its_status(body):
    assert "status 403" in describe_rejection(httpx.Response(403, text=body))
