from fedmask.storage.activity import ActivityRepository
from fedmask.storage.database import Database
from fedmask.storage.migrations import load_migrations
from fedmask_server.storage.directory import ServerDirectory


def test_version_1_database_is_migrated(tmp_path):
    first_migration = load_migrations(ServerDirectory.MIGRATIONS_PACKAGE)[:1]
    database = Database.create(tmp_path / ServerDirectory.DATABASE_FILE, first_migration)
    ActivityRepository(database).set_description("running round 3")

    activity = ServerDirectory(tmp_path).activity
    assert activity.get_description() == "running round 3"
    assert activity.get_wait_reason() is None


def test_renewed_credentials_are_private_and_keep_the_ca(server_directory):
    ca_certificate = server_directory.read_ca_certificate()
    previous = server_directory.renew_tls_credentials().read_bytes()
    path = server_directory.renew_tls_credentials()
    assert path.read_bytes() != previous
    assert path.stat().st_mode & 0o777 == 0o600
    assert server_directory.read_ca_certificate() == ca_certificate
