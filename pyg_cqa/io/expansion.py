"""How much a file may grow as it is read."""

from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from pyg_cqa.errors import DataError

MAX_RATIO, ALWAYS_ALLOWED = 200, 32 * 2**20


def allowance(size: int) -> int:
    """The bytes that a file of ``size`` bytes may stand for."""
    return max(ALWAYS_ALLOWED, MAX_RATIO * size)


def check_expansion(what: object, size: int, expanded: int, advice: str) -> None:
    """Refuse ``size`` bytes that stand for ``expanded`` bytes, if that is past their allowance."""
    if expanded > allowance(size):
        raise DataError(
            f"{what} would expand from {size:,} bytes to more than {allowance(size):,}; the limit "
            f"is {MAX_RATIO} times the size, or {ALWAYS_ALLOWED >> 20} MiB if that is more; "
            f"{advice}"
        )


def check_zip(what: object, size: int, archive: ZipFile, advice: str) -> None:
    """Refuse an archive of ``size`` bytes whose members are past its allowance."""
    members = archive.infolist()
    check_expansion(what, size, sum(member.file_size for member in members), advice)
    # Only with these does reading a member stop at the size that it declares.
    if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
        raise DataError(f"{what} is compressed by another method than deflate; {advice}")
