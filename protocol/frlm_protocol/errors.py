"""The exception tree. A class says whose fault it is; a message gives the cause and the next step.

FrlmError
├── UsageError          the user's: a bad path, flag, model spec or program
│   └── InputChanged    a file that is read in place changed under the run
├── ModelError          a model's: it cannot be reached, opened or loaded
├── SandboxError        the machine's: no sandbox starts
├── StorageError        the machine's: the store cannot be read or written
└── PeerError           another node's, or the network's
    ├── LinkClosed      the link is down, and may come back
    ├── Refused         the peer will not have us, and asking again will not help
    │   └── WrongVersion  until one of the two is upgraded
    └── ProtocolError   the peer sent what the protocol does not allow
"""


class FrlmError(Exception):
    """Any failure that frlm can explain in one line."""


class UsageError(FrlmError):
    """The input cannot be used as given."""


class InputChanged(UsageError):
    """A source that is read in place is no longer what the run began with."""


class ModelError(FrlmError):
    """A model cannot be made ready to serve."""


class SandboxError(FrlmError):
    """A sandbox cannot be started."""


class StorageError(FrlmError):
    """The store under FRLM_HOME cannot be read or written."""


class PeerError(FrlmError):
    """Something went wrong between two nodes."""


class LinkClosed(PeerError):
    """A link could not be made, or is gone."""


class Refused(PeerError):
    """One node turned the other away."""


class WrongVersion(Refused):
    """The two nodes are of releases whose messages differ."""


class ProtocolError(PeerError):
    """A peer's message is malformed, forged, too large or out of turn."""
