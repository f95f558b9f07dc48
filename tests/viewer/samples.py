"""Rollouts for the viewer to show."""

import io
import json

import PIL.Image

MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script>&amp;'


def episode(end, *steps, group="lamp"):
    """Each step is `state action`. A success earns 10 on its last step."""
    played = [
        {"state": state, "action": action, "reward": 0, "reply": f"I will {action}."}
        for state, action in (step.split(" ", 1) for step in steps)
    ]
    played[-1]["reward"] = 10 * (end == "success")
    return {"group": group, "task": f"find the {group}", "end": end, "steps": played}


def episodes():
    """Two groups. Only the hall and the desk offer a comparison, and the last step has an image."""
    found = [
        episode("success", "hall go desk", "desk use lamp"),
        episode("success", "hall go desk", "desk look", "desk use lamp"),
        episode("failure", "hall go cellar", "cellar jump"),
        episode("success", "porch knock", group="door"),
        episode("truncated", "hall go attic", "attic wait", "attic wait"),
    ]
    found[-1]["steps"][-1] |= {"image": "images/attic.png", "observation": "It is dark."}
    return found


def jsonl(lines):
    return "".join(f"{json.dumps(line)}\n" for line in lines).encode()


def png():
    data = io.BytesIO()
    PIL.Image.new("RGB", (12, 7), "teal").save(data, "PNG")
    return data.getvalue()
