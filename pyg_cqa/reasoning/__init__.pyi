from .fuzzy_model import FuzzyModel as FuzzyModel
from .sampler import one_hop_queries as one_hop_queries
from .sampler import sample_queries as sample_queries
from .settings import FuzzySettings as FuzzySettings
from .symbolic import SymbolicEngine as SymbolicEngine
from .symbolic import answer_table as answer_table
