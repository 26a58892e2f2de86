"""The rest of the table in `routes`: sessions, uploads, tables, machines, users and spending."""

from functools import partial

from frlm.http import history, machines, pages, people, sessions, tables, uploads
from frlm.http.operation import Operation
from frlm_protocol.users import User

_FILE = ("application/octet-stream",)
_of_one = partial(Operation, errors=(404,))
_of_table = partial(Operation, errors=(404, 409))
_owners = partial(Operation, errors=(404,), owner_only=True)

OPERATIONS = (
    Operation(
        "signIn", "POST", sessions.PATH, sessions.start,
        "Exchange a token, or a code from `frlm console`, given as the bearer, for a session",
        sessions.NewSession, status=201, errors=(409,),
    ),
    Operation("getSession", "GET", sessions.PATH, sessions.show, "Say who asks", sessions.Session),
    Operation("signOut", "DELETE", sessions.PATH, sessions.end, "End this session", status=204),

    Operation(
        "createUpload", "POST", "/v1/uploads", uploads.create, "Make a place for files",
        uploads.UploadSize, status=201,
    ),
    _of_one(
        "getUpload", "GET", "/v1/uploads/{upload}", uploads.show,
        "Read the files, and list what was read and skipped", uploads.UploadContents,
    ),
    _of_one(
        "changeUpload", "PATCH", "/v1/uploads/{upload}", uploads.change,
        "Name the encoding of its text files", takes=uploads.UploadChange, status=204,
        example={"encoding": "cp1252"},
    ),
    _of_one("deleteUpload", "DELETE", "/v1/uploads/{upload}", uploads.delete, "Erase", status=204),
    _of_one(
        "putFile", "PUT", "/v1/uploads/{upload}/files", uploads.put_file, "Add or replace a file",
        uploads.UploadSize, query=uploads.FileName, takes_file=True,
    ),
    _of_one(
        "deleteFile", "DELETE", "/v1/uploads/{upload}/files", uploads.delete_file,
        "Erase a file or a folder", uploads.UploadSize, query=uploads.FileName,
    ),

    Operation(
        "listRuns", "GET", "/v1/runs", history.listing, "List the caller's runs, newest first",
        history.RunList, query=history.RunFilter,
    ),
    _of_one(
        "getRunDetails", "GET", "/v1/runs/{run}/details", history.details,
        "Describe a run: what it was given, and its progress or result", history.RunDetails,
    ),
    _of_one(
        "getSource", "GET", "/v1/runs/{run}/sources/{source}", history.source,
        "Show one of the result's sources, counted from 0, in its document", history.Passage,
        query=history.Around,
    ),
    _of_one(
        "getSavedFile", "GET", "/v1/runs/{run}/file", history.saved_file,
        "Download a file that the run saved", query=history.SavedName, media=_FILE,
    ),
    _of_one(
        "exportRun", "GET", "/v1/runs/{run}/export", history.export,
        "Download a run file, or the viewer's page", query=history.ExportFormat, media=_FILE,
    ),
    _of_one(
        "getViewer", "GET", "/v1/runs/{run}/view/{file}", pages.viewer,
        "The viewer's files for this run, from index.html on",
        media=tuple(pages.MEDIA_TYPES.values()),
    ),
    _of_one(
        "getViewerData", "POST", "/v1/runs/{run}/view/data/{kind}", pages.viewer_data,
        "The viewer's data. Its shapes change with the viewer", takes=pages.ViewerQuery,
        media=("application/json", *_FILE), example={},
    ),

    _of_table(
        "getTable", "GET", "/v1/runs/{run}/table", tables.show, "Give a page of the run's rows",
        tables.TablePage, query=tables.TableFilter,
    ),
    _of_table(
        "getCsv", "GET", "/v1/runs/{run}/table.csv", tables.as_csv,
        "Download the rows, as corrected", media=_FILE,
    ),
    _of_table(
        "getXlsx", "GET", "/v1/runs/{run}/table.xlsx", tables.as_xlsx,
        "Download the rows, as corrected", media=_FILE,
    ),
    _of_table(
        "correct", "PUT", "/v1/runs/{run}/corrections", tables.put_correction,
        "Correct a label or a field", takes=tables.Correction, status=204,
        example={"row": 0, "column": "label", "value": "bug"},
    ),

    Operation(
        "listMachines", "GET", "/v1/machines", machines.listing, "List workers and validators",
        machines.MachineList,
    ),
    _owners(
        "drain", "PUT", "/v1/machines/{machine}/drain", machines.drain, "Give it no new jobs",
        status=204,
    ),
    _owners(
        "undrain", "DELETE", "/v1/machines/{machine}/drain", machines.drain, "Give it jobs again",
        status=204,
    ),
    _owners("listInvites", "GET", "/v1/invites", machines.invites, "List", machines.InviteList),
    _owners(
        "invite", "POST", "/v1/invites", machines.invite, "Make an invite", machines.InviteMade,
        takes=machines.NewInvite, status=201, example={"role": "worker"},
    ),
    _owners(
        "revokeInvite", "DELETE", "/v1/invites/{invite}", machines.revoke,
        "Send its machines away, and drop their cached answers", status=204,
    ),

    Operation(
        "listUsers", "GET", "/v1/users", people.listing, "List the users, or to a user only itself",
        people.UserList,
    ),
    _owners(
        "addUser", "POST", "/v1/users", people.add, "Add a user", User, takes=people.UserChange,
        status=201, example={"name": "ana", "quota": 5},
    ),
    _owners(
        "changeUser", "PATCH", "/v1/users/{user}", people.change, "Change a user, or its team",
        User, takes=people.UserChange, example={"quota": 10},
    ),
    _owners(
        "removeUser", "DELETE", "/v1/users/{user}", people.remove,
        "End a user's tokens, invites, sessions and runs", status=204,
    ),
    _owners(
        "addToken", "POST", "/v1/tokens", people.add_token, "Make a token for a user",
        people.TokenMade, takes=people.NewToken, status=201, example={"user": "ana"},
    ),
    _owners(
        "revokeToken", "DELETE", "/v1/tokens/{token}", machines.revoke,
        "Revoke a token, by its id, and end its sessions", status=204,
    ),
    Operation(
        "getSpending", "GET", "/v1/spending", people.spending,
        "Sum the receipts of the caller's runs", people.Spending, query=people.Period,
    ),
)  # fmt: skip
