"""Options that several commands share."""

from typing import Annotated

from typer import Argument, Option

LOADING = "Loading the model"
Device = Annotated[str, Option(help="cpu, cuda, cuda:N or mps. auto takes the best there is.", rich_help_panel=LOADING)]
Dtype = Annotated[str, Option(help="float32, float16 or bfloat16. auto goes by the device.", rich_help_panel=LOADING)]
DeviceMap = Annotated[str | None, Option(help="auto spreads the model over all GPUs.", rich_help_panel=LOADING)]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the Hub.", rich_help_panel=LOADING)]
Trust = Annotated[bool, Option("--trust-remote-code", help="Run the model's own code.", rich_help_panel=LOADING)]
Config = Annotated[
    list[str] | None,
    Option(help="Change the config, as in rope_theta=1e6.", metavar="KEY=VALUE", rich_help_panel=LOADING),
]
All = Annotated[bool, Option("--all", help="Print every finding and table.")]
Model = Annotated[str, Argument(help="A Hub id or a folder.")]
Results = Annotated[list[str], Argument(help="Result folders, Parquet, CSV or JSON Lines files, or hf:// paths.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def listed(text: str) -> list[str]:
    return text.replace(",", " ").split()
