//! Instructions for low precision, which only some CPUs of an instruction set have.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extension {
    /// NEON's sums of four products of bytes.
    DotProd,
    /// The same for AVX2.
    AvxVnni,
    /// The same for AVX-512.
    Avx512Vnni,
    /// AVX-512's sums of two products of `bf16`.
    Avx512Bf16,
}

impl Extension {
    /// Whether this CPU has it, given that it runs the instruction set which it extends.
    #[inline]
    pub fn is_available(self) -> bool {
        let is_promised = match self {
            Self::DotProd => cfg!(target_feature = "dotprod"),
            Self::AvxVnni => cfg!(target_feature = "avxvnni"),
            Self::Avx512Vnni => cfg!(target_feature = "avx512vnni"),
            Self::Avx512Bf16 => cfg!(target_feature = "avx512bf16"),
        };
        is_promised || self.is_detected()
    }

    /// Asks the CPU itself, since the command builds emitted code without `std`.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    #[inline]
    fn is_detected(self) -> bool {
        use core::arch::x86_64::__cpuid_count;
        use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

        /// A bit for each extension, and the top one once they are known. A virtual machine takes microseconds to answer.
        static FOUND: AtomicU8 = AtomicU8::new(0);
        let mut found = FOUND.load(Relaxed);
        if found == 0 {
            let first = __cpuid_count(7, 0);
            let second = if first.eax >= 1 { __cpuid_count(7, 1).eax } else { 0 };
            let flags =
                [(Self::Avx512Vnni, first.ecx >> 11), (Self::AvxVnni, second >> 4), (Self::Avx512Bf16, second >> 5)];
            found = flags.iter().fold(0x80, |found, &(extension, flag)| found | (flag as u8 & 1) << extension as u8);
            FOUND.store(found, Relaxed);
        }
        found >> self as u8 & 1 == 1
    }

    #[cfg(not(all(target_arch = "x86_64", not(miri))))]
    #[inline]
    fn is_detected(self) -> bool {
        #[cfg(all(target_arch = "aarch64", feature = "std"))]
        return self == Self::DotProd && std::arch::is_aarch64_feature_detected!("dotprod");
        #[cfg(not(all(target_arch = "aarch64", feature = "std")))]
        false
    }
}
