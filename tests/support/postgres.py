"""A private PostgreSQL server, which listens only on a Unix socket in a temporary folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

USER = "tester"
# These tables are thrown away, and a small server starts sooner.
SETTINGS = {"listen_addresses": "", "fsync": "off", "shared_buffers": "16MB"}


def find_programs():
    """The folder that holds the server's programs, or None. Debian keeps it off the PATH."""
    if os.name != "posix":
        return None
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return installed[-1].parent if installed else None


def unprivileged():
    """Arguments for `subprocess.run`. PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def running_server(programs):
    """Start a server, give the arguments that connect to it, and then stop and remove it."""
    account = unprivileged()
    # A socket's path may have only about 100 bytes, which pytest's own folders can exceed.
    with tempfile.TemporaryDirectory(prefix="gpustump-", dir="/tmp") as folder:
        if account:
            os.chown(folder, account["user"], account["group"])
        data, log = Path(folder, "data"), Path(folder, "log")

        def run(program, *arguments):
            command = [programs / program, "--pgdata", data, *arguments]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **account)
            if done.returncode:
                logged = log.read_text() if log.exists() else ""
                raise RuntimeError(f"{program} failed:\n{done.stderr}{logged}")

        run("initdb", "-U", USER, "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        settings = {**SETTINGS, "unix_socket_directories": folder, "port": 5432}
        with open(data / "postgresql.conf", "a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
        try:
            run("pg_ctl", "start", "--wait", "--log", log)
            yield {"host": folder, "port": 5432, "user": USER, "dbname": "postgres"}
        finally:
            if (data / "postmaster.pid").exists():
                run("pg_ctl", "stop", "--wait", "--mode=immediate")
