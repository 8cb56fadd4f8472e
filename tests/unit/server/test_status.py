from fedmask import __version__
from fedmask.common.schema import to_dict
from fedmask.crypto.identity import compute_fingerprint
from fedmask_server.enrollment.invites import create_invite, revoke_site
from fedmask_server.enrollment.registration import redeem_invite
from fedmask_server.federation.monitor import ClientReport
from fedmask_server.status import get_server_status
from fedmask_server.storage.site_reports import SiteReportRepository
from tests.helpers.server import MARKUP_REASON, make_round_record


def test_status_json(server_directory, tmp_path):
    tokens = {
        name: create_invite(server_directory, name, hours, tmp_path / name).token
        for name, hours in {"joined": 1, "revoked": 1, "invited": 1, "expired": -1}.items()
    }
    for name in ("joined", "revoked"):
        redeem_invite(server_directory, tokens[name], name.encode())
    revoke_site(server_directory, "revoked")
    server_directory.sites.set_online(["joined"])  # as a killed server leaves it
    report = ClientReport("1.0", 3, "is still downloading", "was late")
    SiteReportRepository(server_directory.database).save_reports({"joined": report})
    server_directory.rounds.add_round(make_round_record(1, accuracy=None, accuracy_interval=None))

    expected = {
        "address": server_directory.address.url,
        "running": False,
        "activity": "stopped",
        "page": None,
        "tunnel": None,
        "version": __version__,
        "paused": False,
        "restore": None,
        "round": 1,
        "model_version": 0,
        "model": None,
        "last_round": {
            "round": 1,
            "privacy_mode": "full_model",
            "steps": 1,
            "sites": ["a"],
            "absent": {"b": MARKUP_REASON},
            "mean_weight": 1,
            "scored": 40,
            "accuracy": None,
            "accuracy_interval": None,
            "published_accuracy": 0.8,
            "published_accuracy_interval": [0.65, 0.9],
            "reference_accuracy": None,
            "published_reference_accuracy": None,
            "published_version": None,
            "published": True,
            "rejection": None,
            "before_sha256": "",
            "after_sha256": "",
            "uploaded_bytes": 9,
            "seconds": 1,
        },
        "reference_faces": 0,
        "sites": [
            {
                "name": "joined",
                "online": False,
                "fingerprint": compute_fingerprint(b"joined"),
                "version": "1.0",
                "model_version": 3,
                "late": None,
                "absent": "offline",
            }
        ],
        "late": [],
        "invited": ["invited"],
        "expired": ["expired"],
        "revoked": ["revoked"],
    }
    assert list(to_dict(get_server_status(server_directory)).items()) == list(expected.items())

    with server_directory.hold_run_lock():
        status = to_dict(get_server_status(server_directory))
    assert status["late"] == ["joined"]
    assert (status["sites"][0]["late"], status["sites"][0]["absent"]) == report[2:]
