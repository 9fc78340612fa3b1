from .knowledge_graph import KnowledgeGraph as KnowledgeGraph
from .query_data import NodeType as NodeType
from .query_data import QueryData as QueryData
from .query_set import QuerySet as QuerySet
from .query_set import QueryTable as QueryTable
from .ragged import Ragged as Ragged
from .vocabulary import Vocabulary as Vocabulary
