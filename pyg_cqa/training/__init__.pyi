from .adaptation import Adaptation as Adaptation
from .adaptation import adapt as adapt
from .loop import History as History
from .loop import train as train
from .pretraining import Pretraining as Pretraining
from .pretraining import pretrain as pretrain
