"""The batch script that runs one attempt on a Slurm node, and tells the gateway through files."""

import os
import shlex

from gpubroker.executor.privileges import Account
from gpubroker.executor.state_dir import VARIABLES, Folder
from gpubroker.protocol.log_limits import CHUNK_BYTES

# Whoever makes `claim` first decides whether the job runs: this script, or a gateway that gives
# the attempt up. A script that Slurm requeues, or that was submitted twice, finds it taken.
#
# The variables come through a descriptor, so that no command line shows them. The script gives
# the job its grace by itself, since `scancel` allows every job only the cluster's KillWait.
_SCRIPT = """\
cd {control} && mkdir claim || exit 0
echo "$SLURM_JOB_ID" >claim/id
end() {{ echo "$1" >result.draft && mv result.draft result; exit 0; }}
exec 4<{variables} && rm {variables} || end unstarted
{become} /bin/sh -c 'cd "$0"' {directory} 4<&- || end unstarted
touch watching started

granted=()
for name in $(compgen -e); do
    case $name in
        SLURM_JOB_* | SLURM_CPUS_* | SLURM_GPUS* | SLURM_MEM_*) granted+=("$name=${{!name}}") ;;
        *_VISIBLE_DEVICES) granted+=("$name=${{!name}}" "APPTAINERENV_$name=${{!name}}") ;;
    esac
done
exec 3> >(trap '' TERM; exec split --bytes={piece} -d --suffix-length=9 - log. 4<&-)
logger=$!
chown {uid} /dev/fd/3  # or the job could not open /dev/stdout
umask {umask}
trap '[ -e signalled ] || touch saving; touch signalled' TERM
{become} env -i /bin/sh -c 'eval "$(cat <&4)"; exec /usr/bin/env "$@" 4<&-' - "${{granted[@]}}" \\
    /bin/sh -c 'cd "$0" && exec "$@"' {directory} {command} </dev/null >&3 2>&3 3>&- &
job=$!
exec 3>&- 4<&-

tree() {{ echo "$1"; for child in $(pgrep -P "$1"); do tree "$child"; done; }}
{{
    until [ -e stop ]; do sleep 0.5; done
    processes=$(tree $job)
    touch saving signalled
    kill -TERM $processes
    for _ in $(seq {grace_s}); do sleep 1; done
    touch killed
    kill -KILL $processes $(tree $job)
}} >/dev/null 2>&1 &
watcher=$!

wait $job
code=$?
# Slurm's TERM can reach the job before it reaches this script.
for _ in $(seq $((code == 143 ? 30 : 5))); do [ -e signalled ] || sleep 0.1; done
is_left() {{ kill -0 $job 2>/dev/null || kill -0 $logger 2>/dev/null; }}
while [ -e signalled ] && [ ! -e killed ] && is_left; do touch signalled; sleep 0.2; done
for _ in {{1..40}}; do kill -0 $logger 2>/dev/null && sleep 0.05; done
kill $watcher 2>/dev/null
[ -e killed ] || rm -f saving
[ -e signalled ] && end signalled
end $code
"""


def script_for(folder: Folder, account: Account | None, command: list[str]) -> str:
    return _SCRIPT.format(
        control=shlex.quote(f"{folder.control}"),
        variables=VARIABLES,
        piece=CHUNK_BYTES,
        uid=account.uid if account else os.getuid(),
        umask=f"{folder.umask:03o}",
        grace_s=folder.job.grace_s,
        become=shlex.join(_setpriv(account)) if account else "",
        directory=shlex.quote(f"{folder.working_dir}"),
        command=shlex.join(command),
    )


def as_exports(variables: dict[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def _setpriv(account: Account) -> list[str]:
    groups = (
        f"--groups={','.join(map(str, account.groups))}" if account.groups else "--clear-groups"
    )
    return ["setpriv", f"--reuid={account.uid}", f"--regid={account.gid}", groups]
