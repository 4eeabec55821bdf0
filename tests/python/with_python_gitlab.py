"""Does with python-gitlab what runbell does on GitLab, to compare the requests.

Usage: with_python_gitlab.py URL TOKEN SHA
"""

import sys

import gitlab
from gitlab.v4.objects import ProjectCommitStatusManager

url, token, sha = sys.argv[1:]
client = gitlab.Gitlab(url, private_token=token)
client.auth()
client.projects.get("acme/infra")
project = client.projects.get("acme/infra", lazy=True)

request = project.mergerequests.get(1)
request.notes.list(sort="asc", per_page=100, page=1)
note = request.notes.create({"body": "First"})
request.notes.update(note.id, {"body": "Second"})

commit = project.commits.get(sha)
commit.merge_requests()
status = {
    "state": "success",
    "name": "runbell",
    "description": "Done",
    "target_url": url,
}
known = ProjectCommitStatusManager._create_attrs
if unknown := set(status) - {*known.required, *known.optional}:
    sys.exit(f"the client does not know {unknown}")
# GitLab's documentation has this one, and the client passes it on unchecked.
commit.statuses.create({**status, "pipeline_id": 77})
