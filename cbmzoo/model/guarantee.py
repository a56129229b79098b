"""What a model promises about the direction of a correction, in words."""

from cbmzoo.model.config import Config

NO_GUARANTEE = (
    "This model gives no guarantee that a correction moves the diagnosis in a declared direction."
)


def guarantee(config: Config) -> str:
    """A sentence about a model that has concepts."""
    if not config.is_monotone:
        return NO_GUARANTEE
    if not config.vocabulary.declarations:
        return (
            "No direction was declared for this model, so a correction may move the diagnosis "
            "against medical knowledge. Declare them in training, with --suggests."
        )
    return (
        "It is guaranteed that no correction moves the diagnosis against a declared direction, for "
        "any image and whatever else is corrected."
    )
