"""The `fedmask client` commands. Each imports its implementation when it runs, to start quickly."""

from fedmask.cli.options import create_app
from fedmask_client.cli import (
    backup,
    cameras,
    data,
    export,
    federation,
    integrations,
    models,
    operation,
    reports,
    users,
)

app = create_app("client", "Run a camera site, standalone or in a federation.")
app.command("join")(federation.join_server)
app.command("rotate-key")(federation.rotate_identity_key)
app.command("add-data")(data.add_data)
app.command("add-camera")(cameras.add_camera)
app.command("edit-camera")(cameras.edit_camera)
app.command("remove-camera")(cameras.remove_camera)
app.command("forget")(data.erase_data)
app.command("export-data")(export.export_data)
app.command("add-user")(users.add_user)
app.command("remove-user")(users.remove_user)
app.command("users")(users.show_users)
app.command("run")(operation.run_service)
app.command("status")(operation.show_status)
app.command("health")(operation.check_site_health)
app.command("report")(reports.report_mask_rate)
app.command("doctor")(operation.diagnose_site)
app.command("test-alert")(integrations.send_test_alert)
app.command("peers")(federation.show_peers)
app.command("approve")(federation.approve_site_roster)
app.command("pin-model")(models.pin_camera_model)
app.command("export-model")(models.export_camera_model)
app.command("log")(federation.show_sent_log)
app.command("backup")(backup.back_up_site)
app.command("restore")(backup.restore_site)
