from .answers import Answer as Answer
from .answers import Answers as Answers
from .explanation import Explanation as Explanation
from .explanation import Link as Link
from .explanation import Step as Step
