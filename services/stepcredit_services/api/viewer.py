"""The viewer's pages, and the routes that only they need."""

from fastapi import APIRouter

router = APIRouter(tags=["viewer"])
