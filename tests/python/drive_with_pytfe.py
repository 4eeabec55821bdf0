"""Creates, reads, lists and applies a run with HashiCorp's Python SDK.

Usage: drive_with_pytfe.py ADDRESS TOKEN ORGANIZATION WORKSPACE

Prints the run's id.
"""

import sys
import time
from collections.abc import Callable

from pytfe import TFEClient, TFEConfig
from pytfe.models.run import (
    Run,
    RunApplyOptions,
    RunCreateOptions,
    RunStatus,
    RunVariable,
)
from pytfe.models.workspace import Workspace


def poll(client: TFEClient, run_id: str, done: Callable[[Run], bool]) -> Run:
    deadline = time.monotonic() + 30
    while not done(run := client.runs.read(run_id)):
        assert time.monotonic() < deadline, f"still {run.status}"
        time.sleep(0.02)
    return run


def main() -> None:
    address, token, organization, name = sys.argv[1:]
    client = TFEClient(TFEConfig(address=address, token=token))
    workspace = client.workspaces.read(name, organization=organization)

    created = client.runs.create(
        RunCreateOptions(
            workspace=Workspace(id=workspace.id),
            message="From pytfe",
            variables=[RunVariable(key="size", value='"large"')],
        )
    )
    assert created.status == RunStatus.Run_Pending, created.status

    run = poll(client, created.id, lambda r: bool(r.actions.is_confirmable))
    assert run.message == "From pytfe" and run.has_changes
    assert client.plans.read(run.plan.id).resource_additions == 1

    # More than one page of each list, with the new run first.
    for listed in (
        client.runs.list(workspace.id),
        client.runs.list_for_organization(organization),
    ):
        ids = [each.id for each in listed]
        assert ids[0] == run.id and len(set(ids)) == len(ids) > 100, ids

    client.runs.apply(run.id, RunApplyOptions(comment="Approved"))
    poll(client, run.id, lambda r: r.status == RunStatus.Run_Applied)
    print(run.id)


if __name__ == "__main__":
    main()
