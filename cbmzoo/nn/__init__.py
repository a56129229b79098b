"""What methods and backbones are made of."""

from cbmzoo.data.image.preprocessing import Preprocessing as Preprocessing
from cbmzoo.nn.interfaces import Backbone as Backbone
from cbmzoo.nn.interfaces import BackboneOptions as BackboneOptions
from cbmzoo.nn.interfaces import Batch as Batch
from cbmzoo.nn.interfaces import Bottleneck as Bottleneck
from cbmzoo.nn.interfaces import ConceptHead as ConceptHead
from cbmzoo.nn.interfaces import LabelHead as LabelHead
from cbmzoo.nn.interfaces import Losses as Losses
from cbmzoo.nn.interfaces import Method as Method
from cbmzoo.nn.interfaces import Network as Network
from cbmzoo.nn.interfaces import Parts as Parts
from cbmzoo.nn.interfaces import Stage as Stage
from cbmzoo.nn.interfaces import Strategy as Strategy
from cbmzoo.nn.joint import Joint as Joint
from cbmzoo.nn.joint import JointMethod as JointMethod
from cbmzoo.nn.layers import PerceptronLabelHead as PerceptronLabelHead
from cbmzoo.nn.neck import NeckOptions as NeckOptions
from cbmzoo.nn.states import States as States
