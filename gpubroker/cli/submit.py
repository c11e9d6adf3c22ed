"""`gpubroker submit`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from gpubroker.cli import flag_values, following
from gpubroker.cli.connection import connect
from gpubroker.cli.flag_values import given
from gpubroker.cli.input_flags import InputFlags
from gpubroker.cli.jobs import PANEL, print_explanation
from gpubroker.cli.output import AsJson, ExitCode, print_json, remark, say
from gpubroker.errors import InvalidInput
lazy from gpubroker.client import Client

commands = typer.Typer()


def _flag(panel: str, help_text: str, *names: str) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel=panel, show_default=False)


_GPU, _HOST, _FILES, _JOB = "GPUs", "Host and site", "Files", "Job"
Text = str | None
Texts = list[str] | None


@commands.command(rich_help_panel=PANEL, context_settings={"allow_interspersed_args": False})
def submit(
    command: Annotated[
        Texts, typer.Argument(help="The program and its arguments, after --.")
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", "-f", help="YAML or JSON: one job or a list. Flags override it."),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Print the log, and exit with the job's code.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say where it would go.")] = False,
    as_json: AsJson = False,
    gpus: Annotated[
        int | None, _flag(_GPU, "How many, on one node. Any other GPU flag implies 1.")
    ] = None,
    vram: Annotated[
        Text, _flag(_GPU, "80GB (at least), or a range such as '>=16GB,<80GB'.")
    ] = None,
    model: Annotated[Texts, _flag(_GPU, "A name or pattern. Repeat it to accept several.")] = None,
    exclude_model: Annotated[Texts, _flag(_GPU, "A model to avoid.")] = None,
    vendor: Annotated[Text, _flag(_GPU, "nvidia, amd or intel.")] = None,
    microarchitecture: Annotated[
        Texts, _flag(_GPU, "Such as Ampere or gfx90a.", "--microarchitecture", "--uarch")
    ] = None,
    exclude_microarchitecture: Annotated[Texts, _flag(_GPU, "One to avoid.")] = None,
    compute_capability: Annotated[Text, _flag(_GPU, "At least this, or a range.")] = None,
    cuda: Annotated[Text, _flag(_GPU, "At least this, or a range.")] = None,
    driver: Annotated[Text, _flag(_GPU, "At least this, or a range.")] = None,
    share_mib: Annotated[int | None, _flag(_GPU, "Take only this much of each GPU.")] = None,
    fraction: Annotated[float | None, _flag(_GPU, "Take only this part of each GPU.")] = None,
    allow_mig: Annotated[
        bool, _flag(_GPU, "Accept a MIG instance of any size.", "--allow-mig")
    ] = False,
    architecture: Annotated[
        Text, _flag(_GPU, "PanDA's form, as in '#&nvidia:vram>=40960'.")
    ] = None,
    accelerator: Annotated[Texts, _flag(_GPU, "type=MODEL,count=N")] = None,
    instance_type: Annotated[Text, _flag(_GPU, "Such as DGX-CLOUD.GPU.L40_4x.")] = None,
    cpus: Annotated[float | None, _flag(_HOST, "May be fractional.")] = None,
    memory: Annotated[
        Text, _flag(_HOST, "Such as 32GB or 512MiB.", "--memory", "--memory-mib")
    ] = None,
    site: Annotated[Texts, _flag(_HOST, "Only these sites.")] = None,
    exclude_site: Annotated[Texts, _flag(_HOST, "Never these sites.")] = None,
    upload: Annotated[
        list[Path] | None, _flag(_FILES, "A directory or file that the job starts with.")
    ] = None,
    inputs: Annotated[
        Texts, _flag(_FILES, "NAME=PATH, NAME=job:ID or NAME=upload:ID, put in NAME/.", "--input")
    ] = None,
    exclude: Annotated[
        Texts, _flag(_FILES, "A name or pattern to leave out of the upload.")
    ] = None,
    include_ignored: Annotated[
        bool, _flag(_FILES, "Also upload what .gitignore lists.", "--include-ignored")
    ] = False,
    output: Annotated[
        Texts, _flag(_FILES, "A file, directory or pattern for `fetch` to return.")
    ] = None,
    checkpoint: Annotated[
        Texts, _flag(_FILES, "A path or pattern that the next attempt starts with.")
    ] = None,
    checkpoint_every: Annotated[
        Text,
        _flag(
            _FILES,
            "Also save it this often, as in 30m.",
            "--checkpoint-every",
            "--checkpoint-every-s",
        ),
    ] = None,
    workdir: Annotated[Text, _flag(_FILES, "Run here, on the site's shared filesystem.")] = None,
    image: Annotated[Text, _flag(_FILES, "Run in this container image.")] = None,
    name: Annotated[Text, _flag(_JOB, "Shown in lists.")] = None,
    project: Annotated[Text, _flag(_JOB, "Needed if you are in several.")] = None,
    priority: Annotated[int | None, _flag(_JOB, "Higher goes first, within the project.")] = None,
    env: Annotated[
        Texts, _flag(_JOB, "NAME=VALUE, or NAME to pass yours on.", "--env", "-e")
    ] = None,
    secret: Annotated[Texts, _flag(_JOB, "One of your secrets, to set as a variable.")] = None,
    grace: Annotated[
        Text, _flag(_JOB, "From TERM to KILL. The default is 30s.", "--grace", "--grace-s")
    ] = None,
    walltime: Annotated[
        Text, _flag(_JOB, "Such as 90s, 2h30m or 1:30:00.", "--walltime", "--walltime-s")
    ] = None,
    max_attempts: Annotated[int | None, _flag(_JOB, "The default is 3.")] = None,
    retry_on_failure: Annotated[
        bool, _flag(_JOB, "Retry a non-zero exit too.", "--retry-on-failure")
    ] = False,
) -> None:
    """Submit a job, and print its id."""
    if re.fullmatch(r"[<>=]*[0-9]{1,2}", vram or ""):
        raise InvalidInput(f"a bare number is MiB; write {vram}GB", "--vram")
    input_flags = InputFlags(upload or (), inputs or (), exclude or (), include_ignored)
    gpu = given(
        count=gpus,
        vram=vram,
        models=model,
        exclude_models=exclude_model,
        vendor=vendor,
        microarchitectures=microarchitecture,
        exclude_microarchitectures=exclude_microarchitecture,
        compute_capability=compute_capability,
        cuda=cuda,
        driver=driver,
        share_mib=share_mib,
        fraction=fraction,
        allow_mig=allow_mig or None,
    )
    flags = given(
        command=command,
        gpu=gpu or None,
        architecture=architecture,
        accelerators=accelerator and flag_values.accelerators(accelerator),
        instance_type=instance_type,
        cpus=cpus,
        memory_mib=None if memory is None else flag_values.mib(memory),
        sites=site,
        exclude_sites=exclude_site,
        outputs=output,
        checkpoint=checkpoint,
        checkpoint_every_s=checkpoint_every and flag_values.seconds(checkpoint_every),
        grace_s=grace and flag_values.seconds(grace),
        secrets=secret,
        workdir=workdir,
        image=image,
        name=name,
        project=project,
        priority=priority,
        env=env and flag_values.variables(env),
        walltime_s=None if walltime is None else flag_values.seconds(walltime),
        max_attempts=max_attempts,
        retry_on_failure=retry_on_failure or None,
    )
    if not (command or file or dry_run):
        raise InvalidInput(
            "give the command after --, as in: gpubroker submit --gpus 1 -- nvidia-smi"
        )
    jobs = [_overridden(job, flags) for job in (flag_values.jobs_in(file) if file else [{}])]
    client = connect()
    if dry_run:
        _match(client, jobs, as_json)
    if upload or inputs:
        # A mistake in the job should not cost a long upload.
        client.call("POST", "match", jobs[0], repeatable=True)
        sent = input_flags.fields(client, jobs[0].get("project"))
        jobs = [_with_inputs(job, sent) for job in jobs]
    _submit(client, jobs, wait, as_json)


def _overridden(job: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """Flags add to a file's `gpu` and `env`, and replace its other fields."""

    def merged(old: Any, new: Any) -> Any:
        if isinstance(new, dict) and isinstance(old, list):
            return [merged(alternative, new) for alternative in old]
        return old | new if isinstance(new, dict) and isinstance(old, dict) else new

    return job | {name: merged(job.get(name), value) for name, value in flags.items()}


def _with_inputs(job: dict[str, Any], sent: dict[str, Any]) -> dict[str, Any]:
    """Flags add to a file's `inputs`."""
    own = job.get("inputs")
    both = {"inputs": own + sent["inputs"]} if isinstance(own, list) and "inputs" in sent else {}
    return job | sent | both


def _match(client: Client, jobs: list[dict[str, Any]], as_json: bool) -> None:
    explanations = [client.call("POST", "match", job, repeatable=True) for job in jobs]
    if as_json:
        print_json(explanations if len(jobs) > 1 else explanations[0])
    for explanation in () if as_json else explanations:
        print_explanation(explanation)
    never = any(explanation["verdict"] == "never" for explanation in explanations)
    raise typer.Exit(ExitCode.NEVER_FITS if never else 0)


def _submit(client: Client, jobs: list[dict[str, Any]], wait: bool, as_json: bool) -> None:
    submitted = client.submit_json(jobs if len(jobs) > 1 else jobs[0])
    ids = [job["id"] for job in (submitted if len(jobs) > 1 else [submitted])]
    if wait:
        raise typer.Exit(following.wait_for(client, ids, as_json))
    if as_json:
        print_json(submitted)
        return
    say("\n".join(map(str, ids)))
    if len(ids) == 1 and (explanation := client.explain(ids[0])).waiting_for:
        remark(f"It waits: {explanation.summary}")
