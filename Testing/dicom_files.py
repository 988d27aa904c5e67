"""DICOM files of a volume, in the forms that scanners write."""

import io

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate


def dataset(**fields):
    result = pydicom.Dataset()
    result.update(fields)
    return result


def decimals(values):
    return [f"{value:.6f}" for value in values]


def geometry(grid, index):
    directions = grid.directions
    return {
        "PlanePositionSequence": {"ImagePositionPatient": decimals((grid.world_from_index @ [index, 0, 0, 1])[:3])},
        "PlaneOrientationSequence": {"ImageOrientationPatient": decimals([*directions[:, 2], *directions[:, 1]])},
        "PixelMeasuresSequence": {"PixelSpacing": decimals(grid.spacing_mm[1:]), "SliceThickness": 1},
    }


def write_file(path, frames, syntax, fields):
    pixels = np.asarray(frames).astype(np.uint16)
    header = dataset(
        SOPClassUID=uid.MRImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="MR",
        SpecificCharacterSet="ISO_IR 192",
        SeriesNumber=1,
        SeriesInstanceUID=f"1.2.3.{fields.get('SeriesNumber', 1)}",
        Rows=pixels.shape[1],
        Columns=pixels.shape[2],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=0,
    )
    header.update(fields)
    header.file_meta = pydicom.dataset.FileMetaDataset()
    header.file_meta.TransferSyntaxUID = syntax
    if syntax == uid.JPEG2000Lossless:
        streams = [io.BytesIO() for _ in pixels]
        for frame, stream in zip(pixels, streams, strict=True):
            Image.fromarray(frame).save(stream, "JPEG2000", no_jp2=True)
        header.add_new("PixelData", "OB", encapsulate([stream.getvalue() for stream in streams]))
    else:
        header.add_new("PixelData", "OW", pixels.astype("<u2" if syntax.is_little_endian else ">u2").tobytes())
    path.parent.mkdir(parents=True, exist_ok=True)
    header.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, volume, syntax=uid.ExplicitVRLittleEndian, prefix="IM", **fields):
    """One file per slice, named in no useful order and without an extension. Returns them in the slices' order."""
    names = np.random.default_rng(0).permutation(len(volume.array))
    paths = []
    for index, pixels in enumerate(volume.array):
        placed = {name: value for group in geometry(volume.grid, index).values() for name, value in group.items()}
        paths.append(write_file(folder / f"{prefix}{names[index]}", [pixels], syntax, placed | fields))
    return paths


def write_enhanced(path, volume, syntax=uid.ExplicitVRLittleEndian, echoes=(10,), slopes=(1,)):
    """One file of shuffled frames. Each echo is one brighter than the last; the slopes take turns."""
    frames, groups = [], []
    for number in np.random.default_rng(0).permutation(len(volume.array) * len(echoes)):
        index, echo = divmod(number, len(echoes))
        slope = slopes[index % len(slopes)]
        frames.append((volume.array[index] + echo) / slope)
        own = {
            "PlanePositionSequence": geometry(volume.grid, index)["PlanePositionSequence"],
            "MREchoSequence": {"EffectiveEchoTime": echoes[echo]},
            "PixelValueTransformationSequence": {"RescaleSlope": slope, "RescaleIntercept": 0, "RescaleType": "US"},
        }
        groups.append(dataset(**{name: [dataset(**group)] for name, group in own.items()}))
    shared = geometry(volume.grid, 0) | {
        "FrameAnatomySequence": {"FrameLaterality": "L"},
        "MRTimingAndRelatedParametersSequence": {"RepetitionTime": 500},
    }
    del shared["PlanePositionSequence"]
    fields = {
        "SOPClassUID": uid.EnhancedMRImageStorage,
        "NumberOfFrames": len(frames),
        "PerFrameFunctionalGroupsSequence": groups,
        "SharedFunctionalGroupsSequence": [dataset(**{name: [dataset(**group)] for name, group in shared.items()})],
    }
    return write_file(path, frames, syntax, fields)
