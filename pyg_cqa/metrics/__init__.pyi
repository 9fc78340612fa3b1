from .calibration import draw_reliability as draw_reliability
from .calibration import reliability as reliability
from .evaluation import evaluate as evaluate
from .ranks import RankMetrics as RankMetrics
from .ranks import filtered_ranks as filtered_ranks
from .report import Report as Report
