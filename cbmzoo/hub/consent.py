"""What a user must be told, and must agree to, before a model leaves the machine."""

from cbmzoo.data.table.patients.identifiers import FEWEST_PATIENTS
from cbmzoo.hub.words import words_needing_consent
from cbmzoo.model.config import Config

MEMBERSHIP_WARNING = (
    "A model is not anonymous. Someone who holds a patient's image can often tell from the weights "
    "that the model was trained on it, and so that the patient was in your study. Share it only "
    "with people who may know that."
)
_OLD_PROBES = (
    "This model was trained by an older cbmzoo, whose probes can give away one patient's image "
    "features to anyone who has the weights. Train it again. To share it as it is, add "
    "--allow-rare."
)


def privacy_objections(config: Config) -> list[str]:
    """Lists what in a model could identify a patient. `--allow-rare` overrides every reason."""
    reasons = []
    if words := words_needing_consent(config):
        cause = (
            "This model is too old to know how many patients have each of these words"
            if config.data.rare_words is None
            else f"Fewer than {FEWEST_PATIENTS} patients have each of these"
        )
        listed = "".join(f"\n  {word}" for word in words)
        reasons.append(
            f"{cause}, so they could identify a patient:{listed}\nMerge, blank or remove them "
            "in the table and train again. If they may be shared, add --allow-rare."
        )
    if config.neck.probes and config.saved_in_format < 3 and not config.data.listed:
        reasons.append(_OLD_PROBES)
    return reasons
