from .query_loader import QueryLoader as QueryLoader
