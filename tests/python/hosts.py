"""Machines for tests: each has its own network, name and processes, and a cable to one switch.

The switch is in a namespace too, so nothing here changes or reaches the real machine's network. A namespace
lasts as long as its keeper, which ends with its standard input.
"""

import os
import shlex
import shutil
import signal
import subprocess

import pytest

NAMES = ("first", "second", "third")
ADDRESSES = {name: f"10.9.0.{number}" for number, name in enumerate([*NAMES, "login"], 1)}


class Hosts:
    """The switch also serves as the host `login`."""

    def __init__(self, folder):
        self.folder = folder
        self.keepers = {}
        self.jobs = []

    def connect(self):
        for tool in ("unshare", "nsenter", "ip", "mount", "hostname"):
            if not shutil.which(tool):
                pytest.skip(f"network namespaces cannot be made without {tool}")
        try:
            self._boot("login", "unshare", "--user", "--map-root-user")
            self._configure("login", "link add name eth0 type bridge")
            for name in NAMES:
                self._boot(name, *self._enter("login"), "unshare", "--pid", "--fork", "--kill-child")
                keeper = self.keepers[name].pid
                self._ip("login", f"link add name {name} type veth peer name eth0 netns {keeper}")
                self._ip("login", f"link set dev {name} master eth0 up")
                self._configure(name)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces cannot be made: {error.stderr.strip()}")
        # Stands for ssh, whose last option from mpiexec is -x.
        cases = "".join(f'{name}) exec {shlex.join(self._enter(name, ()))} sh -c "$*";;\n' for name in NAMES)
        self.shell.write_text(f'#!/bin/sh\nhost=$2\nshift 2\ncase "$host" in\n{cases}esac\n')
        self.shell.chmod(0o755)

    @property
    def shell(self):
        return self.folder / "ssh"

    def start(self, line, **variables):
        """Runs a line of the shell on `login`."""
        inherited = {key: value for key, value in os.environ.items() if "_proxy" not in key.lower()}
        with (self.folder / "login.log").open("w") as log:
            job = subprocess.Popen(
                [*self._enter("login"), "sh", "-c", line],
                env=inherited | {"HYDRA_LAUNCHER_EXEC": str(self.shell)} | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.jobs.append(job)
        return job

    def logs(self):
        return "".join(f"== {path.name}\n{path.read_text()}" for path in sorted(self.folder.glob("*.log")))

    def cut(self, name):
        """Packets to and from it vanish, and no interface on the host tells of that."""
        self._ip("login", "link add name nowhere type bridge", f"link set dev {name} master nowhere")

    def kill(self, name):
        """Ends all its processes at once."""
        keeper = self.keepers.pop(name)
        keeper.kill()
        keeper.communicate()

    def close(self):
        for name in list(self.keepers):
            self.kill(name)
        for job in self.jobs:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)
                job.wait()

    def _boot(self, name, *unshare):
        # As on Debian, a host takes its own name for a loopback address.
        addresses = ADDRESSES | {"localhost": "127.0.0.1", name: "127.0.1.1"}
        table = self.folder / f"{name}.hosts"
        table.write_text("".join(f"{address} {host}\n" for host, address in addresses.items()))
        script = 'hostname "$0" && mount --bind "$1" /etc/hosts && echo && read -r _'
        command = [*unshare, "--net", "--uts", "--mount", "sh", "-c", script, name, table]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        keeper = self.keepers[name] = subprocess.Popen(command, text=True, **pipes)
        if not keeper.stdout.readline():
            raise subprocess.CalledProcessError(keeper.wait(), command, stderr=keeper.stderr.read())

    def _configure(self, name, *first):
        self._ip(name, *first, f"address add {ADDRESSES[name]}/24 dev eth0", "link set dev eth0 up")
        # Docker's bridge has the same address on every host, and leads to no other.
        self._ip(name, "link add name docker0 type bridge", "address add 172.17.0.1/16 dev docker0")
        self._ip(name, "link add name veth0 type veth peer name veth1", "link set dev veth0 master docker0")
        self._ip(name, *(f"link set dev {device} up" for device in ("veth0", "veth1", "docker0", "lo")))

    def _ip(self, name, *lines):
        command = [*self._enter(name), "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(lines), text=True, capture_output=True, check=True)

    def _enter(self, name, user=("--user", "--preserve-credentials")):
        keeper = self.keepers[name].pid
        processes = [] if name == "login" else [f"--pid=/proc/{keeper}/ns/pid_for_children"]
        namespaces = [*user, "--net", "--uts", "--mount", *processes]
        return ["nsenter", f"--target={keeper}", *namespaces, "env", f"--chdir={self.folder}"]
