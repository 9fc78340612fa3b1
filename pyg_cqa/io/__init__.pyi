from .betae import read_betae_queries as read_betae_queries
from .betae_writer import write_betae as write_betae
from .checkpoint import read_checkpoint as read_checkpoint
from .graph import read_graph as read_graph
from .labels import read_labels as read_labels
from .pykeen import from_pykeen as from_pykeen
