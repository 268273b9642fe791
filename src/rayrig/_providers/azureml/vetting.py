"""Trying a recipe's pip packages before an image build is paid for, and finding which of them to change."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.say import progress, warn
from rayrig._providers.azureml.extras import version_here, without_version
from rayrig._providers.azureml.recipe import IMAGES, Recipe, name_of, parsed
from rayrig._providers.azureml.resolver import Answer, NoAnswerError, Resolver

_ESCAPE = "--no-check-packages, or RAYRIG_CHECK_PACKAGES=0, submits them as they are."
_FILE_OPTIONS = "-[rcef]|--(requirement|constraint|editable|find-links)"
_NAMES_A_FILE = re.compile(rf"({_FILE_OPTIONS})(?!.*://)|.*\bfile:/")
_MEANT = {"sklearn": "scikit-learn", "pytorch": "torch", "cv2": "opencv-python-headless", "skimage": "scikit-image"}


class UninstallableError(RayrigError):
    """The packages that were asked for cannot be installed together."""

    def __init__(self, message: str, fixes: Mapping[str, str | None] | None = None) -> None:
        """`fixes`: what to write for each package that was asked for; None, to leave it out."""
        super().__init__(message, _ESCAPE, status=USAGE_STATUS)
        self.fixes = fixes or {}


class _Incompatibility(NamedTuple):
    """One requirement that does not fit the others, and what would."""

    line: str
    problem: str
    instead: str | None

    def __str__(self) -> str:
        fix = f"write {self.instead}" if self.instead else "correct its name, or leave it out"
        return f"{self.line}: {fix} ({self.problem})"


def vetted(recipe: Recipe) -> Recipe:
    """What was asked for is refused if it does not fit. What only follows this Python gives way, with a warning."""
    progress("checking the packages")
    if recipe.image in IMAGES.values() and (files := list(filter(_NAMES_A_FILE.match, recipe.pip))):
        raise UninstallableError(
            f"the image is built without this machine's files, so pip cannot follow {', '.join(files)}\n"
            "Name each package by itself. Code of your own belongs in the uploaded folder."
        )
    search = _Search(recipe)
    try:
        problem = search.ask(search.lines).problem
    except NoAnswerError as error:
        warn(f"the nodes' packages are not checked before the image is built: {error}")
        return recipe
    if not problem:
        return recipe
    heading = f"these packages cannot be installed beside Python {recipe.python} and Ray {recipe.ray}:"
    try:
        if refused := search.among_the_asked():
            fixes = {incompatibility.line: incompatibility.instead for incompatibility in refused}
            raise UninstallableError("\n".join([heading, *map(str, refused)]), fixes)
        changes = search.among_the_followed()
    except NoAnswerError:  # the index has fallen silent, but the build would fail all the same
        raise UninstallableError(f"{heading} {problem}") from None
    told = ", ".join(f"{new} for {old}" if new else f"no {old}" for old, new in changes.items())
    warn(f"not all of this program's packages fit on the nodes, which get {told}")
    return recipe._replace(pip=[new for line in recipe.pip if (new := changes.get(line, line))])


class _Search:
    """Grows a list of packages that fit together. uv's own error stops at the first, and need not name a line."""

    def __init__(self, recipe: Recipe) -> None:
        named = {line: it for line in recipe.pip if (it := parsed(line))}
        options = [line for line in recipe.pip if line.startswith("-") and not line.startswith(("-e", "--editable"))]
        # We cannot tell what conda or an address will bring, so those are taken as given.
        elsewhere = map(name_of, [*recipe.conda, *(line for line, it in named.items() if it.url)])
        provided = [name for name in elsewhere if name.replace("-", "").isalnum()]
        self.lines = [line for line, it in named.items() if not it.url]
        self._followed = {line: named[line] for line in self.lines if line in recipe.followed}
        preferred = {name_of(line): here for line in self._followed if (here := version_here(name_of(line)))}
        self._resolver = Resolver(recipe.python, options, provided, preferred)
        self._recipe, self._versions = recipe, dict[str, str]()
        self._kept = [line for line in self.lines if line in recipe.needed]

    def ask(self, lines: Sequence[str]) -> Answer:
        """Without a version, an extra of Ray's makes uv explain itself for every Ray that there has been."""
        ray = f"=={self._recipe.ray}"
        return self._resolver.ask(
            [without_version(Requirement(it)) + ray if name_of(it) == "ray" else it for it in lines]
        )

    def among_the_asked(self) -> list[_Incompatibility]:
        asked = [line for line in self.lines if line not in self._recipe.needed | self._recipe.followed]
        if problem := self.ask(self._kept).problem:
            ours = f"rayrig and Ray {self._recipe.ray} on Python {self._recipe.python}"
            raise UninstallableError(f"the nodes cannot have {ours}: {problem}")
        return [
            _Incompatibility(line, problem, self._replacement(line)) for line, problem in self._incompatibilities(asked)
        ]

    def among_the_followed(self) -> dict[str, str | None]:
        """What takes the place of each that does not fit."""
        loose = {without_version(it): line for line, it in self._followed.items()}
        changes: dict[str, str | None] = {loose.pop(bare): None for bare, _ in self._incompatibilities(list(loose))}
        for bare, line in loose.items():
            version = self._versions.get(name_of(line))
            if version and not self._followed[line].specifier.contains(version, prereleases=True):
                changes[line] = f"{bare}=={version}"
        return changes

    def _incompatibilities(self, lines: Sequence[str]) -> Iterator[tuple[str, str]]:
        if not (problem := self._try_adding(lines) if lines else ""):
            return
        if len(lines) == 1:
            yield lines[0], problem
        else:
            yield from self._incompatibilities(lines[: len(lines) // 2])
            yield from self._incompatibilities(lines[len(lines) // 2 :])

    def _replacement(self, line: str) -> str | None:
        """At best the version here, with which objects can cross."""
        requirement = Requirement(line)
        name = requirement.name = _MEANT.get(name_of(line), name_of(line))
        bare, here = without_version(requirement), version_here(name)
        for candidate in [f"{bare}=={here}", bare] if here else [bare]:
            if not self._try_adding([candidate]):
                self._kept[-1] = f"{bare}=={self._versions[name]}" if name in self._versions else candidate
                return self._kept[-1]
        return None

    def _try_adding(self, lines: Sequence[str]) -> str:
        """Returns the problem, if there is one."""
        versions, problem = self.ask([*self._kept, *lines])
        if not problem:
            self._kept, self._versions = [*self._kept, *lines], versions
        return problem
