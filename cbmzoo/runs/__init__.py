"""The run folder: where it goes, what it holds, and the checkpoint of an unfinished one."""
