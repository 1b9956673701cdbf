#!/usr/bin/env bash
# one_node.sh COMMAND...: run a command beside a one-node Slurm, which is gone again afterwards.
# It needs root on Debian 12. The packages are unpacked, not installed, and the daemons can reach only loopback.
set -euo pipefail
packages=$PWD/.venv/slurm

if [ ! -d "$packages/root" ]; then
    mkdir -p "$packages"
    apt-get update -qq
    (cd "$packages" && apt-get download -qq libhwloc15 liblua5.1-0 libmunge2 munge slurm-client \
        slurm-wlm-basic-plugins slurmctld slurmd && for deb in *.deb; do dpkg -x "$deb" root; done)
fi
if [ -z "${TWINRUN_TEST_SLURM:-}" ]; then
    TWINRUN_TEST_SLURM=1 exec unshare --net "$0" "$@"
fi
ip link set lo up
ip addr add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, Slurm's getaddrinfo fails

home=$(mktemp -d) host=$(hostname -s) libraries=$packages/root/usr/lib/x86_64-linux-gnu programs=$packages/root/usr/sbin
trap 'kill -KILL $(cat "$home"/*.pid); rm -rf "$home"' EXIT
mkdir "$home"/{state,spool}
touch "$home/plugstack.conf"
echo "Name=gpu File=/dev/zero" >"$home/gres.conf" # Slurm can hand it out, and torch will not find it
cat >"$home/slurm.conf" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
CredType=cred/munge
AuthInfo=socket=$home/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
PluginDir=$libraries/slurm-wlm
PlugStackConfig=$home/plugstack.conf
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
GresTypes=gpu
DefMemPerCPU=2000
MaxArraySize=8
ReturnToService=2
KillWait=10
NodeName=$host NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 Gres=gpu:1
PartitionName=cpu Nodes=$host Default=YES MaxTime=INFINITE State=UP
CONF
export SLURM_CONF=$home/slurm.conf PATH=$packages/root/usr/bin:$PATH LD_LIBRARY_PATH=$libraries:$libraries/slurm-wlm

"$programs/mungekey" -c -k "$home/munge.key"
"$programs/munged" -f --key-file="$home/munge.key" --socket="$home/munge.sock" --pid-file="$home/munged.pid" \
    --log-file="$home/munged.log" --seed-file="$home/munge.seed"
for daemon in slurmctld slurmd slurmstepd; do
    ln -s "$programs/$daemon-wlm" "$home/$daemon" # under another name, a daemon ignores the GPUs
done
"$home/slurmctld"
"$home/slurmd" -d "$home/slurmstepd"
"$@"
