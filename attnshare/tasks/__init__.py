"""A task builds its Prompts, and turns their Readings into rows. `TASKS` lists those that an experiment can name."""

from attnshare.tasks.examples.task import Examples
from attnshare.tasks.multiple_choice import MultipleChoice
from attnshare.tasks.needle.task import Needle
from attnshare.tasks.position.key_value import KeyValue
from attnshare.tasks.position.multi_document import MultiDocument
from attnshare.tasks.task import Task

TASKS: dict[str, type[Task]] = {task.name: task for task in (Needle, KeyValue, MultiDocument, MultipleChoice, Examples)}
