"""Minimal Debian systems in folders, for what must work with nothing installed."""

import os
import shutil
import subprocess

import pytest

NOBODY = "65534:65534"
PASSED_ON = ("http_proxy", "CMAKE_BUILD_PARALLEL_LEVEL")
# The mounts and processes end with the command, since its namespaces are its own.
ENTER = """
root=$1; shift
mount --bind "$root" "$root"
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
mount -t tmpfs tmpfs "$root/dev/shm"
exec chroot "$@"
"""


class Root:
    def __init__(self, folder, release):
        if os.geteuid() != 0:
            pytest.skip("debootstrap needs root")
        self.folder = folder
        subprocess.run(["debootstrap", "--variant=minbase", release, folder], check=True)
        shutil.copy("/etc/hosts", folder / "etc")

    def path(self, inside):
        return self.folder / inside.lstrip("/")

    def start(self, script, user="0:0", online=False):
        namespaces = ["--mount", "--pid", "--fork", "--kill-child", *([] if online else ["--net"])]
        enter = ENTER if online else f"ip link set lo up{ENTER}"
        variables = ["PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/tmp", "OMP_WAIT_POLICY=passive"]
        variables += [f"{name}={os.environ[name]}" for name in PASSED_ON if name in os.environ]
        inside = [f"--userspec={user}", self.folder, "env", "-i", *variables, "bash", "-ec", script]
        return subprocess.Popen(
            ["unshare", *namespaces, "sh", "-ec", enter, "sh", self.folder, *inside],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, script, code=0, **options):
        """Gives both streams. Only an `online` command can reach the packages' mirror."""
        with self.start(script, **options) as process:
            try:
                output, _ = process.communicate(timeout=3600)
            finally:
                process.kill()
        print(output)
        assert process.returncode == code
        return output

    def install(self, *packages):
        install = f"apt-get -qq install --no-install-recommends {' '.join(packages)}"
        self.run(f"apt-get -qq update; DEBIAN_FRONTEND=noninteractive {install}", online=True)
