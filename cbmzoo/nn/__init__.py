"""What methods and backbones are made of."""

from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.nn.interfaces import (
    Backbone,
    BackboneOptions,
    Batch,
    Bottleneck,
    ConceptHead,
    LabelHead,
    Losses,
    Method,
    Network,
    Parts,
    Stage,
    Strategy,
)
from cbmzoo.nn.joint import Joint, JointMethod
from cbmzoo.nn.layers import PerceptronLabelHead
from cbmzoo.nn.neck import NeckOptions
from cbmzoo.nn.states import States

__all__ = [
    "Backbone",
    "BackboneOptions",
    "Batch",
    "Bottleneck",
    "ConceptHead",
    "Joint",
    "JointMethod",
    "LabelHead",
    "Losses",
    "Method",
    "NeckOptions",
    "Network",
    "Parts",
    "PerceptronLabelHead",
    "Preprocessing",
    "Stage",
    "States",
    "Strategy",
]
