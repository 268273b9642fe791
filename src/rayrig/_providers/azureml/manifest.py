"""What the submitter and the job's nodes tell each other in public: the whole workspace can read all of it."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rayrig._base.settings import Settings
from rayrig._providers.azureml.keys import KeyPair
from rayrig._run.launch import Launch
from rayrig._run.record import Attempt, Contact

FOLDER = "_rayrig"  # in the job's code
MANIFEST_FILE = "manifest.json"

KIND_TAG = "rayrig.kind"  # batch, interactive or staying
HEAD_TAG = "rayrig.head"  # from rank 0: its Notice
ENV_TAG = "rayrig.env"  # to rank 0: the key to the manifest's variables, sealed for it
EXIT_TAG = "rayrig.exit"  # from rank 0: the cluster's exit status
ENDED_TAG = "rayrig.ended"  # from rank 0: its Attempt
EARLIER_TAG = "rayrig.earlier.{}"  # from rank 0: its attempts before that one, in as many pieces as it takes
GAVE_UP_TAG = "rayrig.gave_up"  # from rank 0: there will be no cluster
ADMITTED_TAG = "rayrig.admitted"  # written with a node's credential, to test that
_TAG_LENGTH, _MOST_PIECES = 1000, 25  # the service takes 50 tags of that length, some of which are the user's
PRIVATE_KEY = "private_key"  # in the details of a record's route, until its head has been met


class Notice(Struct, frozen=True, kw_only=True):
    """Where a head and its token server listen, and that server's public key."""

    host: str
    addresses: tuple[str, ...]
    token_port: int = msgspec.field(name="desk_port")
    public_key: str
    head_port: int


class Manifest(Struct, frozen=True, kw_only=True):
    """The file that tells a job's nodes what to run. It is uploaded with the code."""

    launch: Launch
    head_settings: Settings
    job: str
    nodes: int
    public_key: str  # the submitter's
    outside_head: Notice | None = None
    sealed_env: str | None = None
    mounts: tuple[str, ...] = ()  # such as inputs.data; their paths are the job's arguments
    versions: dict[str, str] = {}  # what the submitter's Ray can connect to
    requirements: tuple[str, ...] = ()
    prefix: str | None = None  # the submitter's sys.prefix, if it may drive the cluster


def notice_in(tags: Mapping[str, str]) -> Notice | None:
    try:
        return msgspec.json.decode(tags.get(HEAD_TAG) or "", type=Notice)
    except msgspec.DecodeError:
        return None


def contact_of(job: str, head: Notice, ours: KeyPair, their_key: str) -> Contact:
    """Rank 0 and the submitter each work the token out; it is never sent."""
    token = ours.shared_with(their_key, "token").hex()
    return Contact(addresses=head.addresses, ports=(head.head_port,), key=f"azureml/{job}", secret=token)


def tags_for(attempts: Sequence[Attempt]) -> dict[str, str]:
    """The tags that tell of a job's attempts, the last one's first. Their lists of hosts are cut until all fits."""
    *earlier, last = attempts
    text = _fitted(earlier, _TAG_LENGTH * _MOST_PIECES) if earlier else ""
    pieces = (text[start : start + _TAG_LENGTH] for start in range(0, len(text), _TAG_LENGTH))
    of_the_earlier = {EARLIER_TAG.format(number): piece for number, piece in enumerate(pieces)}
    return {ENDED_TAG: _fitted([last], _TAG_LENGTH)[1:-1], **of_the_earlier}


def _fitted(attempts: Sequence[Attempt], length: int) -> str:
    for hosts in range(max(len(it.hosts) for it in attempts), -1, -1):
        text = msgspec.json.encode([replace(it, hosts=it.hosts[:hosts]) for it in attempts]).decode()
        if len(text) <= length:
            return text
    return _fitted(attempts[len(attempts) // 2 :], length)


def earlier_attempts_in(tags: Mapping[str, str]) -> tuple[Attempt, ...]:
    text = "".join(tags.get(EARLIER_TAG.format(piece), "") for piece in range(len(tags)))
    try:
        return msgspec.json.decode(text, type=tuple[Attempt, ...])
    except msgspec.DecodeError:
        return ()
