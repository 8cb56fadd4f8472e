"""Counting people on cameras, with one process for each camera.

A frame flows one way: `FrameReader` -> `FrameSampler` -> `FramePipeline` -> `TrackResult` ->
`TrackRecorder` -> repositories. `worker` connects these stages inside a camera's process, and
`manager` supervises the processes.
"""
