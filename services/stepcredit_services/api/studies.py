"""The routes under /v1/studies."""

from fastapi import APIRouter

router = APIRouter(prefix="/v1/studies", tags=["studies"])
